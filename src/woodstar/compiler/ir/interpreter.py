"""Evaluates a block's ops one after another. `evaluator` is its front; `if` and `loop` use it for their regions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from woodstar.compiler.ir.core import Scope, block_ops, yielded
from woodstar.compiler.ir.op import Array, Environment, Op
from woodstar.compiler.ir.sizes import Size, product, symbol_name
from woodstar.compiler.ir.types import TensorType, element_of, shape_of
from woodstar.errors import WoodstarError

# A constant of more elements is made only from as many, since it goes into the plan.
_MOST_FOLDED = 4096
# And beyond this only from one constant that is as large, or each of a chain of concats could double it.
_MOST_JOINED = 1 << 16
_MOST_FOLDED_TEXT = 1 << 20  # bytes


def evaluate_block(block: Block, environment: Environment, arguments: Sequence[Any]) -> list[Any]:
    values = environment.values
    _keep(block.args, arguments, environment)
    last_user = {operand: op for op in block.ops for operand in op.operands}
    has_scopes = any(isinstance(op, Scope) for op in block.ops)
    for op in block_ops(block):
        results = evaluate_op(op, environment, [values[x] for x in op.operands])
        bind_sizes(op.binds, op.results, results, environment)
        _keep(op.results, results, environment)
        # A real model's weights, dequantized, would not all fit in memory.
        for operand in {x for x in op.operands if last_user[x] is op and x.owner.parent is block and not has_scopes}:
            del values[operand]
    return [values[value] for value in yielded(block)]


def evaluate_op(op: Op, environment: Environment, operands: Sequence[Any]) -> Sequence[Any]:
    # Overflow and division by zero have their IEEE results, as in the kernels.
    with np.errstate(all="ignore"):
        return op.evaluate(environment, *operands)


class Folded(NamedTuple):
    arrays: list[Array]
    bound: tuple[int, ...]


def worth_folding(elements: Size, operands: Sequence[Array]) -> bool:
    sizes = [x.size for x in operands]
    return not isinstance(elements, int) or elements <= max(_MOST_FOLDED, min(sum(sizes), _MOST_JOINED), *sizes)


def fold(op: Op, operands: Sequence[Array]) -> Folded | None:
    """An op's results for constant operands. None if they depend on a run, are too large, or would fail it."""
    elements = sum(product(shape_of(result)) for result in op.results)
    if not op.symbols.issubset(op.binds) or not worth_folding(elements // max(len(op.results), 1), operands):
        return None
    text = sum(sum(map(len, x.flat)) for x in operands if x.dtype == object)
    if text > _MOST_FOLDED_TEXT or not worth_folding(op.expansion(*operands), operands):
        return None
    environment = Environment()
    try:
        results = evaluate_op(op, environment, operands)
    except WoodstarError:
        return None
    arrays = [np.asarray(x, environment.numpy(element_of(of))) for x, of in zip(results, op.results, strict=True)]
    bind_sizes(op.binds, op.results, arrays, environment)
    return Folded(arrays, tuple(environment.symbols[name] for name in op.binds))


def bind_sizes(
    names: Sequence[str], typed: Sequence[SSAValue], arrays: Sequence[Any], environment: Environment
) -> None:
    """Each of these symbols that is a whole dimension of a value gets the array's size there."""
    for value, array in zip(typed, arrays, strict=True) if names else ():
        for size, actual in zip(shape_of(value), array.shape, strict=True):
            if (name := symbol_name(size)) and name in names:
                environment.symbols[name] = actual


def _keep(typed: Sequence[SSAValue], arrays: Sequence[Any], environment: Environment) -> None:
    for value, array in zip(typed, arrays, strict=True):
        if isinstance(value.type, TensorType):
            expected = environment.numpy(value.type.computed_element), environment.shape(value.type.shape)
            if array.shape != expected[1]:
                raise ValueError(f"a {value.type} has the shape {array.shape}, not {expected[1]}")
            array = array.astype(expected[0], casting="same_kind", copy=False)
        environment.values[value] = array
