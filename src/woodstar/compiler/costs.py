"""About how long an op takes on one thread, in picoseconds, at a run's sizes. The figures are those of a core that does
50 multiplications and additions in a nanosecond. They only have to rank ways of running the same work."""

from collections import defaultdict
from collections.abc import Iterable

from woodstar.compiler.ir.attend import Attend
from woodstar.compiler.ir.bags import Bags
from woodstar.compiler.ir.composites import Softmax
from woodstar.compiler.ir.core import Constant, Gather, Map, Reduce, Reshape, Scope, Weight, block_ops
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.functions import FUNCTIONS
from woodstar.compiler.ir.linear import Linear
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.ordering import Search
from woodstar.compiler.ir.sizes import Size, product, resolve
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Concat, Slice, Transpose

TYPICAL_SIZE = 64  # of a symbol, where a choice has to be made before any run

_CALL, _MULTIPLY_ADD, _READ_WEIGHT, _MOVE, _FETCH, _SCALAR = 80_000, 24, 80, 150, 6_000, 8_000
_STEP, _VECTOR_ACTIVATION, _LIBRARY_FUNCTION = 120, 600, 10_000
_VIEWS = Broadcast | Concat | Slice | Transpose


def cost(op: Op) -> Size:
    if isinstance(op, Weight | Constant | Reshape):
        return 0
    made, given = (sum(product(shape_of(x)) for x in values) for values in (op.results, op.operands[:1]))
    match op:
        case Linear() | MatMul():
            columns = shape_of(op.result)[-1]
            padded = -(-columns // 8) * 8 if isinstance(columns, int) and columns > 1 else columns
            work = given * (padded * _MULTIPLY_ADD + _READ_WEIGHT) + product(shape_of(op.operands[1])) * _READ_WEIGHT
        case Attend():
            keys = shape_of(op.values)[-2]
            depth = shape_of(op.values)[-1] + (shape_of(op.operands[0])[-1] if op.layout else 0)
            work = product(shape_of(op.result)[:-1]) * keys * (depth * 2 * _MULTIPLY_ADD + 3 * _VECTOR_ACTIVATION)
        case Bags():
            work = made * _MOVE + _FETCH * sum(shape_of(bag.ids)[0] for bag in op.bags if bag.ids is not None)
        case Gather():
            work = made * _MOVE + _FETCH * shape_of(op.operands[1])[0]
        case Map():
            is_text = element_of(op.operands[-1]) == "string"
            work = made * (_MOVE + _SCALAR * is_text + sum(map(_step_cost, op.formula.functions)))
        case Softmax():
            work = made * 3 * _VECTOR_ACTIVATION
        case Reduce():
            work = given * _MOVE + made * _MOVE
        case Scope():
            work = TYPICAL_SIZE * sum(cost(inner) for block in op.blocks for inner in block_ops(block))
        case _:
            work = made * (_MOVE if isinstance(op, _VIEWS) else _SCALAR)
    return _CALL + work


def _step_cost(function: str) -> int:
    if function in ("exp", "sigmoid", "silu", "tanh"):
        return _VECTOR_ACTIVATION
    return _STEP if FUNCTIONS[function].exact else _LIBRARY_FUNCTION


def is_divisible(op: Op) -> bool:
    """Whether its kernel spreads over the pool."""
    return isinstance(op, Linear | MatMul | Attend | Bags | Gather | Map | Softmax | Reduce | Search | _VIEWS)


def typical(size: Size) -> int:
    try:
        return resolve(size, defaultdict(lambda: TYPICAL_SIZE))
    except ZeroDivisionError:
        return TYPICAL_SIZE


def typical_cost(ops: Iterable[Op]) -> int:
    return sum(typical(cost(op)) for op in ops)
