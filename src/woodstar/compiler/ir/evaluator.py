"""Runs IR in NumPy. It is slow and plain: the meaning that passes must keep and that kernels are tested against."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from woodstar.compiler.ir.composites import History
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.interpreter import evaluate_block
from woodstar.compiler.ir.op import Array, Environment
from woodstar.compiler.ir.sizes import symbol_name
from woodstar.compiler.ir.types import CacheLayout, CacheType, StateType, as_bytes, element_of, shape_of
from woodstar.formats.blocks import dequantize
from woodstar.formats.checkpoint import Checkpoint

Float = type[np.floating[Any]]


def evaluate(
    entry: Entry, arguments: Sequence[Any], read_weight: Callable[[str], Array], dtype: Float = np.float32
) -> list[Any]:
    """The entry's results, with `dtype` for f32. An argument's size that is a bare symbol binds it."""
    environment, given = Environment(dtype, {}, read_weight), list(arguments)
    for index, argument in enumerate(entry.block.args[: len(entry.inputs)]):
        given[index] = np.asarray(given[index], environment.numpy(element_of(argument)))
        if element_of(argument) == "string":
            given[index] = as_bytes(given[index])
        for size, actual in zip(shape_of(argument), given[index].shape, strict=True):
            if name := symbol_name(size):
                environment.symbols.setdefault(name, actual)
    return evaluate_block(entry.block, environment, given)


def weight_reader(checkpoint: Checkpoint) -> Callable[[str], Array]:
    def read(name: str) -> Array:
        tensor = checkpoint.tensors[name]
        return dequantize(tensor.type, tensor.read_rows(0, tensor.rows)).reshape(tensor.shape)

    return read


class SequenceState:
    """A sequence's length, and what it has in each of the model's caches and states."""

    def __init__(self, histories: Sequence[History | Array | None]) -> None:
        self.length = 0
        self.histories = histories


class Stepper:
    """Runs a language model's `step`, as the executor's contexts do."""

    def __init__(self, entry: Entry, read_weight: Callable[[str], Array], dtype: Float = np.float32) -> None:
        self._entry = entry
        self._read_weight = read_weight
        self._dtype = dtype

    def new_sequence(self, kv_dtype: Float | None = None) -> SequenceState:
        """Keys and values are rounded to `kv_dtype` as they are stored."""
        dtype = kv_dtype or self._dtype

        def empty(cache: CacheLayout) -> History:
            widths = cache.key_width, cache.value_width
            return History(*(np.empty((0, cache.heads, width), dtype) for width in widths))

        kept = [type for type in self._entry.block.arg_types if isinstance(type, CacheType | StateType)]
        return SequenceState([empty(type.data) if isinstance(type, CacheType) else None for type in kept])

    @staticmethod
    def arguments(work: Sequence[tuple[SequenceState, Sequence[int], int]]) -> list[Any]:
        offsets = list(accumulate((len(ids) for _, ids, _ in work), initial=0))
        tokens = [token for _, ids, _ in work for token in ids]
        positions = [state.length + index for state, ids, _ in work for index in range(len(ids))]
        rows = [row for (_, _, wanted), end in zip(work, offsets[1:], strict=True) for row in range(end - wanted, end)]
        return [tokens, positions, rows, offsets, *zip(*(state.histories for state, _, _ in work), strict=True)]

    def step(self, work: Sequence[tuple[SequenceState, Sequence[int], int]]) -> Array:
        """Append tokens to each sequence, and give the logits of its last so many tokens."""
        logits, *extended = evaluate(self._entry, self.arguments(work), self._read_weight, self._dtype)
        for index, (state, ids, _) in enumerate(work):
            state.length += len(ids)
            state.histories = [cache[index] for cache in extended]
        return np.asarray(logits)
