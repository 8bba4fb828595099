"""Make one product of the narrow ones that share their input, such as a model's gates or its heads' projections.

Alone, each fills its tiles badly and reads the whole input for little. Wide ones stay apart, and run side by side.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import cast

from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.ir.views import Concat, Slice
from woodstar.compiler.passes.editing import Editor
from woodstar.compiler.passes.fixed import fixed_values
from woodstar.compiler.passes.fuse_linears import Parts, per_column, products

_WIDEST = 32


def merge_products(entry: Entry) -> list[str]:
    fixed, misses = fixed_values(entry), []
    alike: dict[Hashable, list[tuple[Op, Parts]]] = defaultdict(list)
    for op, parts in products(entry, fixed):
        if parts.b in fixed and parts.a not in fixed and len(shape := shape_of(parts.b)) == 2:
            is_narrow = isinstance(shape[1], int) and shape[1] <= _WIDEST
            alike[op.parent, parts.a, parts.activation, is_narrow].append((op, parts))
    for group in (group for group in alike.values() if len(group) > 1):
        widths = [shape_of(parts.b)[1] for _, parts in group]
        if isinstance(widths[0], int) and widths[0] <= _WIDEST:
            _merge(group, widths)
        else:
            misses.append(f"{len(group)} products of one input stay apart, since each is wide enough to run alone.")
    return misses


def _hoist(fixed: SSAValue, before: Op) -> None:
    op = fixed.owner
    if isinstance(op, Op) and op.parent is before.parent and before.is_before_in_block(op):
        for operand in op.operands:
            _hoist(operand, before)
        assert op.parent is not None
        op.parent.detach_op(op)
        Editor(before).insert(op)


def _merge(group: list[tuple[Op, Parts]], widths: list[Size]) -> None:
    """At the first one's place, to which the work on the others' weights moves up."""
    last, parts = group[-1]
    edit = Editor(last)
    weight = edit.add(Concat(*(each.b for _, each in group), axis=1))
    biases = [per_column(edit, each.bias or 0.0, width) for (_, each), width in zip(group, widths, strict=True)]
    bias = edit.add(Concat(*biases, axis=0))
    first = group[0][0]
    _hoist(weight, first)
    _hoist(bias, first)
    edit, start = Editor(first), cast(Size, 0)
    whole = Parts(first.operands[0], weight, bias, parts.activation).make(edit)
    for (op, _), width in zip(group, widths, strict=True):
        op.result.replace_all_uses_with(
            edit.add(Slice(whole, axis=len(shape_of(whole)) - 1, start=start, length=width))
        )
        start += width
