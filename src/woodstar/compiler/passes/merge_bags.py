"""Make one call of the lookups that a concat joins. It writes each where it belongs, and fetches for all at once."""

from dataclasses import replace

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.bags import COPIED, Bag, Bags, Form
from woodstar.compiler.ir.core import Constant, Entry, Gather, Reshape, Weight, nested_ops, viewed
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.sizes import Size, product
from woodstar.compiler.ir.types import axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Concat, Slice
from woodstar.compiler.passes.editing import Editor
from woodstar.compiler.passes.facts import uniform
from woodstar.compiler.passes.lookups import looked_up
from woodstar.runtime.plan import MAX_BAG_OPERANDS


def merge_bags(entry: Entry) -> None:
    for op in list(nested_ops(entry.block)):
        if not isinstance(op, Concat) or element_of(op.result) != "f32":
            continue
        shape, axis, edit = shape_of(op.result), axis_of(op.result, op.axis), Editor(op)
        count, room, bags = product(shape[:axis]), MAX_BAG_OPERANDS - len(op.operands), list[Bag]()
        for x in op.operands:
            found = _bags_of(x, op, count, edit)
            needed = sum(len(bag.operands) for bag in found) - 1
            if found and needed <= room:
                bags, room = bags + found, room - needed
            else:
                bags.append(Bag(Form(COPIED), (edit.reshape(x, (count, product(shape_of(x)[axis:]))),)))
        if any(bag.ids is not None for bag in bags):
            op.result.replace_all_uses_with(edit.reshape(edit.add(Bags.of(bags, count)), shape))
            Rewriter.erase_op(op)


def _bags_of(x: SSAValue, user: Concat, count: Size, edit: Editor) -> list[Bag]:
    """Nothing if others use it too, as its rows would then be looked up twice."""
    while x.has_one_use() and isinstance(x.owner, Reshape):
        x = x.owner.operands[0]
    if not x.has_one_use() or x.owner.parent is not user.parent or shape_of(x)[:1] != (count,):
        return []
    if isinstance(x.owner, Bags):
        return list(x.owner.bags)
    is_lookup = isinstance(x.owner, Gather) and isinstance(viewed(x.owner.operands[0]).owner, Weight | Constant)
    return [_with_column(bag)] if is_lookup and (bag := looked_up(x, edit)) else []


def _with_column(bag: Bag) -> Bag:
    """Ids that are a column of a matrix are read there."""
    assert bag.ids is not None
    op = producer(viewed(bag.ids), Gather) or producer(viewed(bag.ids), Slice)
    if not op or len(shape_of(op.result)) != 2 or shape_of(op.result) != (*shape_of(bag.ids), 1) or op.axis != 1:
        return bag
    column, columns = op.start if isinstance(op, Slice) else uniform(op.operands[1]), shape_of(op.operands[0])[1]
    if not isinstance(column, int) or not isinstance(columns, int) or not 0 <= column < columns:
        return bag
    return replace(bag, form=bag.form._replace(column=column), ids=op.operands[0])
