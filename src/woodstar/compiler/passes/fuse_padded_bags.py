"""Turn a sum over the length of looked-up [rows, length] ids into a bag. A mask for the padding becomes its weights."""

from dataclasses import replace
from typing import cast

from xdsl.ir import SSAValue

from woodstar.compiler.ir.bags import BY_OFFSET, Bags
from woodstar.compiler.ir.checks import Sizes
from woodstar.compiler.ir.core import Entry, Reduce, viewed
from woodstar.compiler.ir.sizes import product
from woodstar.compiler.ir.types import TensorType, axis_of, shape_of
from woodstar.compiler.ir.views import Iota
from woodstar.compiler.passes import lookups
from woodstar.compiler.passes.editing import step_of
from woodstar.compiler.passes.rewriting import Rewriting, Rules

RULES = Rules()


def fuse_padded_bags(entry: Entry) -> None:
    Rewriting(RULES).run(entry)


@RULES.on(Reduce)
def _pool_padded(op: Reduce, edit: Rewriting) -> SSAValue | None:
    (x,), axis = op.operands, axis_of(op.result, op.axis)
    shape, weights = shape_of(x), None
    if op.kind != "sum" or not 0 < axis < len(shape) - 1 or not x.has_one_use():
        return None
    count, items = product(shape[:axis]), product(shape[: axis + 1])
    function, operands = step_of(x) or ("", [])
    for vectors, factor in (operands, operands[::-1]) if function == "mul" else ():
        is_per_item = isinstance(factor, SSAValue) and shape_of(factor) == (
            *shape[: axis + 1],
            *[1] * len(shape[axis + 1 :]),
        )
        if is_per_item and isinstance(vectors, SSAValue) and vectors.type == x.type and vectors.has_one_use():
            x, weights = vectors, cast(SSAValue, factor)
            break
    if not viewed(x).has_one_use() or shape_of(viewed(x))[:1] != (items,):
        return None
    if not (bag := lookups.looked_up(viewed(x), edit)) or bag.weights is not None:
        return None
    length = edit.add(Sizes(values=(shape[axis],), types=[TensorType.of((), "i64")]))
    offsets = edit.map("mul", edit.add(Iota(count=count)), length)
    bag = replace(bag, form=bag.form._replace(grouping=BY_OFFSET), groups=offsets)
    bag = replace(bag, weights=weights and edit.reshape(weights, (items,)))
    return edit.reshape(edit.add(Bags.of([bag], count)), shape_of(op.result))
