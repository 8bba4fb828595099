"""The kernels that `woodstar tune` chose for a model on this CPU, as the cache keeps them."""

import json

from woodstar.errors import WoodstarError
from woodstar.runtime import _native, topology
from woodstar.runtime.blas import find_sgemm
from woodstar.runtime.selection import Choices
from woodstar.store import Source, cache


def _entry(source: Source) -> cache.Entry:
    return cache.Entry("tuning", source, {"cpu": topology.cpu_name(), "level": _native.kernel_levels()[-1]})


def stored_choices(source: Source) -> Choices:
    """Those for the BLAS are left out once that is gone."""
    stored = json.loads(_entry(source).read() or "{}")
    return {key: methods for key, methods in stored.items() if "blas" not in methods or find_sgemm()}


def store_choices(source: Source, choices: Choices) -> None:
    try:
        _entry(source).save(json.dumps(choices).encode(), replace=True)
    except cache.Unavailable as error:
        raise WoodstarError(f"The cache can't hold the choices: {error}. Point WOODSTAR_CACHE elsewhere.") from None
