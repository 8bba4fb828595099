"""The kernels that `woodstar tune` chose for a model on this CPU, as the cache keeps them."""

import json
from contextlib import suppress

from woodstar.runtime import _native, topology
from woodstar.runtime.blas import find_sgemm
from woodstar.runtime.selection import METHODS, ROW_CLASSES, Choices
from woodstar.store import Source, cache


def _entry(source: Source) -> cache.Entry:
    return cache.Entry("tuning", source, {"cpu": topology.cpu_name(), "level": _native.kernel_levels()[-1]})


def stored_choices(source: Source) -> Choices:
    """Those for the BLAS are left out once that is gone."""
    with suppress(OSError, ValueError, TypeError, AttributeError):  # evicted or damaged
        if path := _entry(source).find():
            return {key: methods for key, methods in json.loads(path.read_bytes()).items() if _can_run(methods)}
    return {}


def _can_run(methods: list[str]) -> bool:
    is_whole = len(methods) == len(ROW_CLASSES) and set(methods) <= set(METHODS)
    return is_whole and ("blas" not in methods or bool(find_sgemm()))


def store_choices(source: Source, choices: Choices) -> None:
    entry = _entry(source)
    entry.discard()
    entry.save(json.dumps(choices).encode())
