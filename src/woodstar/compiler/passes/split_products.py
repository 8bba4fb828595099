"""Take out of a product with a weight those pieces of a concatenated input that need not be multiplied row by row.

Target attention scores concat(query, keys, query - keys, query * keys), with one query for many keys. A piece that is
the sum or difference of two others goes into their weights. A piece that is repeated over many rows is multiplied once.
"""

from functools import reduce

from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Entry, Reshape, viewed
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.op import Op, producer
from woodstar.compiler.ir.sizes import Size, product
from woodstar.compiler.ir.types import axis_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Concat, Slice
from woodstar.compiler.passes.editing import Editor, step_of
from woodstar.compiler.passes.facts import at_most
from woodstar.compiler.passes.fixed import fixed_values
from woodstar.compiler.passes.fuse_linears import products

# Adding the repeated part afterwards costs about as much as this much depth.
_LEAST_SAVED = 16


def split_products(entry: Entry) -> None:
    fixed = fixed_values(entry)
    for op, parts in products(entry, fixed):
        x = parts.a
        while x.has_one_use() and isinstance(x.owner, Reshape):
            x = x.owner.operands[0]
        joined = producer(x, Concat)
        if not (isinstance(op, MatMul) and joined and x.has_one_use() and parts.b in fixed and x not in fixed):
            continue
        is_last = axis_of(x, joined.axis) == len(shape_of(x)) - 1 and shape_of(x)[-1:] == shape_of(parts.b)[:-1]
        if is_last and all(isinstance(shape_of(piece)[-1], int) for piece in joined.operands):
            _split(op, joined, parts.b)


def _source(piece: SSAValue) -> SSAValue:
    """What it repeats, if that has the same last axis."""
    wide = producer(piece, Broadcast)
    return wide.operands[0] if wide and shape_of(wide.operands[0])[-1:] == shape_of(piece)[-1:] else piece


def _split(op: Op, joined: Concat, weight: SSAValue) -> None:
    edit, pieces, columns = Editor(op), list(joined.operands), shape_of(op.result)[-1]
    rows = shape_of(joined.result)[:-1]
    weights: dict[int, SSAValue] = {}
    start: Size = 0
    for index, piece in enumerate(pieces):
        weights[index] = edit.add(Slice(weight, axis=0, start=start, length=shape_of(piece)[-1]))
        start += shape_of(piece)[-1]

    def place_of(x: object) -> int | None:
        found = (i for i in weights if isinstance(x, SSAValue) and _is_same(_source(pieces[i]), _source(x)))
        return next(found, None)

    for index, piece in enumerate(pieces):
        function, operands = step_of(viewed(piece)) or ("", [])
        if function in ("add", "sub") and _is_same(viewed(piece), piece):
            first, second = map(place_of, operands)
            if first is not None and second is not None and len({weights[i].type for i in (first, second, index)}) == 1:
                own = weights.pop(index)
                weights[first] = edit.map("add", weights[first], own)
                weights[second] = edit.map(function, weights[second], own)

    repeated = [i for i in weights if _is_repeated(pieces[i]) and at_most(_LEAST_SAVED, shape_of(pieces[i])[-1])]
    kept = [index for index in weights if index not in repeated]
    if not kept or len(kept) == len(pieces):
        return

    def multiply(x: SSAValue, by: SSAValue) -> SSAValue:
        *outer, depth = shape_of(x)
        return edit.reshape(edit.add(MatMul(edit.reshape(x, (product(outer), depth)), by)), (*outer, columns))

    rest = edit.add(Concat(*(pieces[i] for i in kept), axis=len(rows))) if len(kept) > 1 else pieces[kept[0]]
    terms = [multiply(_source(pieces[i]), weights[i]) for i in repeated]
    terms.insert(0, multiply(rest, edit.add(Concat(*(weights[i] for i in kept), axis=0))))
    total = reduce(lambda a, b: edit.map("add", a, b), terms)
    # What follows then reads the sum itself, and can be fused with it.
    for view in [use.operation for use in op.result.uses if isinstance(use.operation, Reshape)]:
        if shape_of(view.result) == shape_of(total):
            view.result.replace_all_uses_with(total)
    op.result.replace_all_uses_with(edit.reshape(total, shape_of(op.result)))


def _is_same(a: SSAValue, b: SSAValue) -> bool:
    """Also two views of one tensor that differ only in how their sizes are written."""
    ones = [[size == 1 for size in shape_of(x)] for x in (a, b)]
    return a is b or (viewed(a) is viewed(b) and ones[0] == ones[1] and shape_of(a)[1:] == shape_of(b)[1:])


def _is_repeated(piece: SSAValue) -> bool:
    """Over an axis that it is known to lack, and in no other way."""
    own, whole = shape_of(_source(piece)), shape_of(piece)
    return own != whole and all(size in (1, full) for size, full in zip(own[::-1], whole[::-1], strict=False))
