"""Turn a lookup and the pooling of its rows into one op, which stores neither the rows nor any list of ids.

A segment reduction of looked-up rows starts a bag. Small rules then each take in one more thing: before it the filling
of empty rows and the filters on the items, and after it the division by the weights and the zeroing of empty rows.
"""

from dataclasses import dataclass, replace
from typing import cast

from xdsl.ir import SSAValue

from woodstar.compiler.ir.bags import BY_ROW, EACH, POOLINGS, Bag, Bags
from woodstar.compiler.ir.core import Entry, Gather, Map, viewed
from woodstar.compiler.ir.hashes import Hash
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.scalar import Formula
from woodstar.compiler.ir.sizes import Size, broadcast_size, product
from woodstar.compiler.ir.sparse import FillEmptyRows, Nonzero, Scatter, Segment
from woodstar.compiler.ir.tables import FindKeys
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.ir.views import Concat
from woodstar.compiler.passes import bag_loops, lookups, remove_redundant
from woodstar.compiler.passes.editing import Operand, step_of
from woodstar.compiler.passes.facts import at_most, first_column, uncast, uniform
from woodstar.compiler.passes.rewriting import Miss, Rewriting, Rules

RULES = Rules(remove_redundant.RULES, lookups.RULES, bag_loops.RULES)


def fuse_bags(entry: Entry) -> list[str]:
    return Rewriting(RULES).run(entry)


@dataclass(frozen=True)
class _Pooled:
    """A bag, and what later rules need to know of the graph that it stands for."""

    bag: Bag
    count: Size
    rows: SSAValue
    weights: SSAValue | None
    filling: FillEmptyRows | None

    def make(self, edit: Rewriting, like: SSAValue) -> SSAValue:
        result = edit.add(Bags.of([self.bag], self.count))
        edit.notes[result] = self
        return edit.reshape(result, shape_of(like))


def _filled_values(x: SSAValue, like: FillEmptyRows) -> tuple[SSAValue, float] | None:
    """The values before the same rows were filled, and what they were filled with."""
    op = producer(x := viewed(uncast(x)), FillEmptyRows)
    if not op or x is not op.results[1] or (op.operands[0], op.rows) != (like.operands[0], like.rows):
        return None
    return None if (default := uniform(op.operands[2])) is None else (op.operands[1], default)


def _without_filling(bag: Bag, count: Size) -> tuple[Bag, FillEmptyRows | None]:
    assert bag.ids is not None and bag.groups is not None
    op = producer(bag.groups, FillEmptyRows)
    if not op or bag.groups is not op.results[0] or op.rows != count or not (ids := _filled_values(bag.ids, op)):
        return bag, None
    weights = (None, 1) if bag.weights is None else _filled_values(bag.weights, op)
    if not weights or weights[1] != 1 or not 0 <= ids[1] < 2**31 or element_of(ids[0]) not in ("i32", "i64"):
        return bag, None
    form = bag.form._replace(default=int(ids[1]), skips_negative_rows=0)
    return replace(bag, form=form, ids=uncast(ids[0]), groups=op.operands[0], weights=weights[0]), op


def _unfiltered(x: SSAValue, kept: Nonzero, edit: Rewriting, depth: int = 8) -> SSAValue | None:
    """What `x` would be for all items, if it has an element for each that is kept."""
    if (key := (x, kept, edit.before.parent)) not in edit.notes:
        edit.notes[key] = _for_all_items(x, kept, edit, depth)
    return cast(SSAValue | None, edit.notes[key])


def _is_as_long(x: SSAValue, kept: Nonzero) -> bool:
    """As the filter's mask, or else of one element in a run that broadcast it to the mask."""
    (items,) = shape_of(kept.operands[0])
    return len(shape_of(x)) == 1 and (
        shape_of(x) == (items,) or (not isinstance(items, int) and broadcast_size(items, *shape_of(x)) == items)
    )


def _for_all_items(x: SSAValue, kept: Nonzero, edit: Rewriting, depth: int) -> SSAValue | None:
    op = x.owner
    if isinstance(op, Gather) and not op.axis and op.operands[1] is kept.result:
        return op.operands[0]
    # Work on each element is then also done for the dropped ones, so it must be work that can't fail.
    divides = isinstance(op, Map) and any(
        name in ("floor_div", "trunc_div", "mod", "fmod") for name in op.formula.functions
    )
    if divides and not ((step := step_of(x)) and uniform(step[1][1])):
        return None
    if not isinstance(op, Map | Hash | FindKeys) or not depth or shape_of(x) != shape_of(kept.result):
        return None
    operands = list(op.operands)
    for index, operand in enumerate(operands if isinstance(op, Map) else operands[:1]):
        if product(shape_of(operand)) != 1:
            whole = _unfiltered(operand, kept, edit, depth - 1)
            if whole is None or not _is_as_long(whole, kept):
                return None
            operands[index] = whole
    return edit.add(
        Map.of(Formula(tuple(operands), op.formula.steps)) if isinstance(op, Map) else op.with_rows(operands)
    )


def _without_filter(bag: Bag, count: Size, edit: Rewriting) -> Bag | None:
    if bag.groups is None or bag.ids is None:
        return None
    picked = producer(bag.groups, Gather)
    kept = producer(viewed(picked.operands[1] if picked and not picked.axis else bag.groups), Nonzero)
    if not kept or (not picked and shape_of(kept.operands[0]) != (count,)):
        return None
    ids, weights, inner = (x and _unfiltered(x, kept, edit) for x in (bag.ids, bag.weights, bag.mask))
    if ids is None or (bag.weights and not weights) or (bag.mask and not (inner and _is_as_long(inner, kept))):
        return None
    form, mask = bag.form if picked else bag.form._replace(grouping=EACH), kept.operands[0]
    bag = replace(bag, form=form, ids=uncast(ids), groups=picked.operands[0] if picked else None, weights=weights)
    if inner:
        return replace(bag, mask=edit.map("and", mask, inner))
    function, operands = step_of(mask) or ("", [])
    is_sign_test = function == "less_equal" and uniform(operands[0]) == 0 and operands[1] in (ids, bag.ids)
    if is_sign_test and shape_of(ids) == shape_of(mask):
        return replace(bag, form=form._replace(skips_negative_ids=1))
    return replace(bag, mask=mask)


def _with_nearest_rows(bag: Bag) -> Bag:
    """The kernel can read the first column of a matrix, and needs none of the others."""
    groups = bag.groups
    if groups is not None and (joined := producer(groups, Concat)) and joined.axis == 1:
        groups = joined.operands[0] if at_most(1, shape_of(joined.operands[0])[1]) else groups
    return replace(bag, groups=groups)


@RULES.on(Segment)
def _pool(op: Segment, edit: Rewriting) -> SSAValue | None:
    data, rows, empty = op.operands
    if not (bag := lookups.looked_up(data, edit)):
        if element_of(data) == "f32" and product(shape_of(data)[1:]) != 1:
            raise Miss("its rows are not just looked up and weighted")
        return None
    if op.kind not in POOLINGS or uniform(empty) != 0 or (bag.weights is not None and op.kind != "sum"):
        raise Miss(f"a bag has no such pooling as this {op.kind}")
    form = bag.form._replace(grouping=BY_ROW, pooling=POOLINGS.index(op.kind), skips_negative_rows=1)
    weights, rows = bag.weights, uncast(rows)
    bag, filling = _without_filling(replace(bag, form=form, groups=first_column(rows) or rows), op.count)
    while wider := _without_filter(bag := _with_nearest_rows(bag), op.count, edit):
        bag = wider
    return _Pooled(bag, op.count, rows, weights, filling).make(edit, op.result)


@RULES.on(Scatter)
def _pool_scattered(op: Scatter, edit: Rewriting) -> SSAValue | None:
    """Rows that are added into zeros, as by PyTorch's index_add."""
    base, rows, data = op.operands
    if op.kind != "sum" or uniform(base) != 0 or not (bag := lookups.looked_up(data, edit)):
        return None
    bag = replace(bag, form=bag.form._replace(grouping=BY_ROW), groups=uncast(rows))
    return edit.reshape(edit.add(Bags.of([bag], shape_of(base)[0])), shape_of(op.result))


def _pooled(x: Operand, edit: Rewriting, like: SSAValue) -> _Pooled | None:
    found = edit.notes.get(viewed(x)) if isinstance(x, SSAValue) and x.type == like.type else None
    return found if isinstance(found, _Pooled) and shape_of(like)[:1] == (found.count,) else None


def _is_column(x: Operand, like: SSAValue) -> bool:
    return isinstance(x, SSAValue) and shape_of(x) == (shape_of(like)[0], *[1] * (len(shape_of(like)) - 1))


@RULES.on(Map)
def _zero_empty_rows(op: Map, edit: Rewriting) -> SSAValue | None:
    function, operands = step_of(op.result) or ("", [])
    found = _pooled(operands[2], edit, op.result) if function == "select" and uniform(operands[1]) == 0 else None
    if not found or not found.filling or not isinstance(empty := operands[0], SSAValue):
        return None
    if viewed(empty) is not found.filling.results[2] or not _is_column(empty, op.result):
        return None
    bag = replace(found.bag, form=found.bag.form._replace(default=-1))
    return replace(found, bag=bag, filling=None).make(edit, op.result)


def _pooling_by(divisor: SSAValue, found: _Pooled) -> str | None:
    """mean or sqrtn, if that is what this divisor makes of the sum."""
    root = step_of(viewed(divisor))
    is_root = root is not None and root[0] == "sqrt"
    summed = root[1][0] if root and is_root else divisor
    total = producer(viewed(summed), Segment) if isinstance(summed, SSAValue) else None
    if (
        not total
        or total.kind != "sum"
        or uncast(total.operands[1]) is not found.rows
        or uniform(total.operands[2]) != 0
    ):
        return None
    terms: list[Operand] = [total.operands[0]]
    if is_root:
        function, terms = step_of(viewed(total.operands[0])) or ("", [])
        if function != "mul":
            return None
    are_weights = all(isinstance(x, SSAValue) and found.weights and viewed(x) is viewed(found.weights) for x in terms)
    return ("sqrtn" if is_root else "mean") if are_weights else None


@RULES.on(Map)
def _divide_by_weights(op: Map, edit: Rewriting) -> SSAValue | None:
    """select(divisor == 0, 0, sums / divisor)"""
    function, operands = step_of(op.result) or ("", [])
    if function != "select" or uniform(operands[1]) != 0:
        return None
    match step_of(operands[0]), step_of(operands[2]):
        case ("equal", [SSAValue() as tested, zero]), ("div", [sums, divisor]) if (
            tested is divisor and uniform(zero) == 0
        ):
            found = _pooled(sums, edit, op.result)
            if (
                found
                and not found.bag.form.pooling
                and _is_column(tested, op.result)
                and (kind := _pooling_by(tested, found))
            ):
                bag = replace(found.bag, form=found.bag.form._replace(pooling=POOLINGS.index(kind)))
                return replace(found, bag=bag).make(edit, op.result)
    return None
