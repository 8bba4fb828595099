"""Make one call of the dots that share an input, such as q, k and v: it is quantized once, and threads meet once."""

from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Entry
from woodstar.compiler.ir.dots import DotCall, DotOp
from woodstar.compiler.lowering.limits import dot_fits


def merge_dots(entry: Entry) -> None:
    seen: set[Operation] = set()
    for op in entry.ops:
        if isinstance(op, DotOp):
            # Merging replaces values, so siblings are found through the input's uses and not through a table.
            siblings = dict.fromkeys(use.operation for use in op.call.input.x.uses if use.operation in seen)
            merges = (_merge(entry.block, first, op) for first in siblings if isinstance(first, DotOp))
            seen.add(next(filter(None, merges), op))


def _merge(block: Block, first: DotOp, second: DotOp) -> DotOp | None:
    """One op for both, in the place of the earlier, if they can be one."""
    call = DotCall(first.call.input, first.call.outputs + second.call.outputs)
    if second.call.input != call.input or not dot_fits(call):
        return None
    needed = _needed_since(first, second)
    if first in needed:
        return None
    for op in needed:
        block.insert_op_before(block.detach_op(op), first)
    merged, count = call.fused(), len(first.results)
    Rewriter.replace_op(first, merged, merged.results[:count])
    Rewriter.replace_op(second, [], merged.results[count:])
    return merged


def _needed_since(first: Operation, second: Operation) -> list[Operation]:
    """The ops from `first` on that `second` depends on, in order."""
    owners = {operand.owner for operand in second.operands}
    needed = []
    op = second
    while op is not first:
        assert op.prev_op is not None
        op = op.prev_op
        if op in owners:
            needed.append(op)
            owners.update(operand.owner for operand in op.operands)
    return needed[::-1]
