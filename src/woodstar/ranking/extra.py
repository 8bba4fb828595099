"""The packages that only ranking models need."""

from collections.abc import Iterator
from contextlib import contextmanager

from woodstar.errors import WoodstarError

# By the name that each is imported under.
_PACKAGES = {"onnx": "onnx", "google": "protobuf", "pyarrow": "pyarrow"}


@contextmanager
def needing_extra(work: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = _PACKAGES.get((error.name or "").partition(".")[0])
        if package is None:
            raise
        raise WoodstarError(
            f"{work} needs the {package} package. Install Woodstar with its ranking extra: "
            "run `pip install '.[ranking]'` in its folder."
        ) from None
