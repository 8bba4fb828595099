"""A bound on the process's memory: how it is divided, and the pool for the weights that don't fit."""

import mmap
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import Place
from woodstar.llm.manifest import Manifest
from woodstar.llm.scheduler import MAX_ROWS, MAX_SEQUENCES
from woodstar.runtime import _native
from woodstar.store.space import available_memory

# For what Python adds after this point: a piece of weights as it is converted, a template engine, prompts and answers.
_PYTHON_BYTES = 32 << 20
_SAMPLER_BYTES, _SHARED_SAMPLER_BYTES = 21, 12  # for each output


@dataclass(frozen=True)
class Needs:
    """What `LLM` was asked for. None leaves it to the model and the machine."""

    memory: int | None
    threads: int
    kv_type: str
    context: int | None
    batch_tokens: int


class Budget(NamedTuple):
    """`pool_bytes` is 0 if all weights fit."""

    memory: int
    is_given: bool
    context: int
    batch_tokens: int
    kv_bytes: int
    pool_bytes: int


class PoolCounts(NamedTuple):
    """See ws_pool_counts in woodstar.h."""

    bytes: int
    hits: int
    foreseen: int
    misses: int
    bytes_read: int
    stalled_seconds: float

    def since(self, earlier: "PoolCounts") -> "PoolCounts":
        return PoolCounts(self.bytes, *map(operator.sub, self[1:], earlier[1:]))

    @property
    def uses(self) -> int:
        return self.hits + self.foreseen + self.misses


def plan_budget(name: str, manifest: Manifest, needs: Needs, *, vocab_bytes: int) -> Budget | None:
    """None if none was given and the weights fit what is free, or if what is free is less than the least budget."""
    layout, resident = manifest.layout, _native.resident_bytes()
    memory = needs.memory or _native.default_budget(layout.size, resident, available_memory())
    if not memory:
        return None
    per_output = 4 * MAX_ROWS + _SAMPLER_BYTES * MAX_SEQUENCES + _SHARED_SAMPLER_BYTES
    # It never runs, so its weights are only addresses.
    untouched = np.frombuffer(mmap.mmap(-1, layout.resident, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
    try:
        parts = _native.plan_budget(
            _native.Program(manifest.plan, layout.views(untouched)),
            memory=memory,
            taken=resident + layout.resident + vocab_bytes + per_output * manifest.outputs + _PYTHON_BYTES,
            threads=needs.threads,
            kv_type=needs.kv_type,
            length=needs.context or 0,
            most_length=manifest.context,
            batch_tokens=needs.batch_tokens,
            logit_rows=MAX_ROWS,
        )
    except WoodstarError as error:
        if needs.memory is None:
            return None
        raise WoodstarError(f"{name}: {error}") from None
    return Budget(memory, needs.memory is not None, *parts)


def start_pool(
    program: _native.Program,
    places: Sequence[Place],
    size: int,
    weight_bytes: int,
    *,
    direct: bool | None,
    **options: bool,
) -> None:
    paths = list(dict.fromkeys(place.path for place in places))
    _native.start_pool(
        program,
        list(map(os.fsencode, paths)),
        [(paths.index(place.path), place.offset, place.in_panels) for place in places],
        size=size,
        direct=_native.should_read_directly(weight_bytes, size, available_memory()) if direct is None else direct,
        **options,
    )
