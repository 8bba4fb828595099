"""The packages that only ranking models, or clusters, need."""

from collections.abc import Iterator
from contextlib import contextmanager

from woodstar.errors import WoodstarError

# By the name that each is imported under.
_PACKAGES = {
    "onnx": "onnx",
    "google": "protobuf",
    "pyarrow": "pyarrow",
    "grpc": "grpcio",
    "google_crc32c": "google-crc32c",
    "ray": "ray",
}


@contextmanager
def needing_extra(work: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = _PACKAGES.get((error.name or "").partition(".")[0])
        if package is None:
            raise
        extra = "ray" if package == "ray" else "ranking"
        raise WoodstarError(
            f"{work} needs the {package} package. Install it with `pip install 'woodstar[{extra}]'`."
        ) from None
