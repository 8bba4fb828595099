"""Runs IR in NumPy. It is slow and plain: the meaning that passes must keep and that kernels are tested against."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.composites import History
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.op import Array, Environment, Op
from woodstar.compiler.ir.sizes import resolve, symbol_name
from woodstar.compiler.ir.types import CacheType, TensorType, shape_of
from woodstar.formats.blocks import dequantize
from woodstar.formats.checkpoint import Checkpoint

Float = type[np.floating[Any]]


def evaluate(
    entry: Entry, arguments: Sequence[Any], read_weight: Callable[[str], Array], dtype: Float = np.float32
) -> list[Any]:
    """The entry's results, computed in `dtype`. An argument's size that is a bare symbol binds it."""
    values: dict[SSAValue, Any] = dict(zip(entry.block.args, arguments, strict=True))
    symbols: dict[str, int] = {}
    for argument in entry.block.args:
        if isinstance(argument.type, TensorType):
            values[argument] = np.asarray(values[argument], np.int32 if argument.type.element == "i32" else dtype)
            for size, actual in zip(argument.type.shape, values[argument].shape, strict=True):
                if name := symbol_name(size):
                    symbols.setdefault(name, actual)
    environment = Environment(dtype, symbols, read_weight)
    _check_shapes(entry.block.args, values, environment)

    last_user = {operand: op for op in entry.block.ops for operand in op.operands}
    for op in entry.ops:
        values.update(zip(op.results, evaluate_op(op, environment, [values[x] for x in op.operands]), strict=True))
        _check_shapes(op.results, values, environment)
        # A real model's weights, dequantized, would not all fit in memory.
        for operand in {x for x in op.operands if last_user[x] is op}:
            del values[operand]
    return [values[value] for value in entry.returned]


def evaluate_op(op: Op, environment: Environment, operands: Sequence[Any]) -> Sequence[Any]:
    # Overflow and division by zero have their IEEE results, as in the kernels.
    with np.errstate(all="ignore"):
        return op.evaluate(environment, *operands)


def _check_shapes(checked: Sequence[SSAValue], values: dict[SSAValue, Any], environment: Environment) -> None:
    for value in checked:
        if isinstance(value.type, TensorType):
            expected = tuple(resolve(size, environment.symbols) for size in shape_of(value))
            if values[value].shape != expected:
                raise ValueError(f"a {value.type} has the shape {values[value].shape}, not {expected}")


def weight_reader(checkpoint: Checkpoint) -> Callable[[str], Array]:
    def read(name: str) -> Array:
        tensor = checkpoint.tensors[name]
        return dequantize(tensor.type, tensor.read_rows(0, tensor.rows)).reshape(tensor.shape)

    return read


class SequenceState:
    """A sequence's length, and its history in each of the model's caches."""

    def __init__(self, histories: Sequence[History]) -> None:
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
        layouts = [type.data for type in self._entry.block.arg_types if isinstance(type, CacheType)]
        return SequenceState(
            [
                History(*(np.empty((0, x.heads, width), dtype) for width in (x.key_width, x.value_width)))
                for x in layouts
            ]
        )

    def step(self, work: Sequence[tuple[SequenceState, Sequence[int], int]]) -> Array:
        """Append tokens to each sequence, and give the logits of its last so many tokens."""
        offsets = list(accumulate((len(ids) for _, ids, _ in work), initial=0))
        tokens = [token for _, ids, _ in work for token in ids]
        positions = [state.length + index for state, ids, _ in work for index in range(len(ids))]
        rows = [row for (_, _, wanted), end in zip(work, offsets[1:], strict=True) for row in range(end - wanted, end)]
        caches = zip(*(state.histories for state, _, _ in work), strict=True)
        arguments = [tokens, positions, rows, offsets, *caches]
        logits, *extended = evaluate(self._entry, arguments, self._read_weight, self._dtype)
        for index, (state, ids, _) in enumerate(work):
            state.length += len(ids)
            state.histories = [cache[index] for cache in extended]
        return np.asarray(logits)
