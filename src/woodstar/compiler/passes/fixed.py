"""Finds the values that are the same in every run: weights, constants, and what can be made from them ahead of time."""

from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Map, Reshape, Scope, Weight, nested_ops
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import product, resolve
from woodstar.compiler.ir.types import FLOATS, element_of, shape_of
from woodstar.compiler.ir.views import Concat, Transpose

# A result of more elements is made ahead of time only from as many, since it has to be stored.
_MOST_FROM_FEWER = 1 << 16


def fixed_values(entry: Entry) -> set[SSAValue]:
    fixed: set[SSAValue] = set()
    for op in nested_ops(entry.block):
        if isinstance(op, Weight | Constant) or (
            op.operands and fixed.issuperset(op.operands) and _can_run_early(op, op.parent is entry.block)
        ):
            fixed.update(op.results)
    return fixed


def _can_run_early(op: Op, always_runs: bool) -> bool:
    if isinstance(op, Scope) or op.checks or op.binds or op.symbols:
        return False
    if any(element_of(result) == "string" for result in op.results):
        return False
    made, given = (sum(resolve(product(shape_of(x)), {}) for x in values) for values in (op.results, op.operands))
    if isinstance(op, Reshape):
        return made == given
    # An op in a branch or a loop might never have run, so it must be one that cannot fail.
    is_safe = isinstance(op, Transpose | Concat) or (isinstance(op, Map) and FLOATS.issuperset(op.formula.elements))
    # A table of keys gets up to four slots for each.
    return (always_runs or is_safe) and made <= max(_MOST_FROM_FEWER, 4 * given)
