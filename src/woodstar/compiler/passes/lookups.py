"""Recognises rows that are looked up in a table: by a gather, in shards, or with weights."""

from collections.abc import Hashable
from dataclasses import replace

from xdsl.ir import SSAValue

from woodstar.compiler.ir.bags import EACH, Bag, Bags, Form
from woodstar.compiler.ir.core import Gather, viewed
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.sizes import product
from woodstar.compiler.ir.sparse import Partition, Stitch, Unique
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.ir.views import Concat, Iota
from woodstar.compiler.passes.editing import Editor, Operand, step_of
from woodstar.compiler.passes.facts import uncast, uniform
from woodstar.compiler.passes.rewriting import Miss, Rewriting, Rules

RULES = Rules()


def looked_up(x: SSAValue, edit: Editor) -> Bag | None:
    """A bag whose item i is row i of `x`, times its weight if it has any."""
    source, shape = viewed(x), shape_of(x)
    if element_of(x) != "f32" or not shape or shape_of(source)[:1] != shape[:1]:
        return None
    if (gather := producer(source, Gather)) and not gather.axis:
        table, ids = gather.operands
        rows, *rest = shape_of(table)
        return Bag(Form(EACH, wraps=gather.wrap), (edit.reshape(table, (rows, product(rest))),), ids)
    if bags := producer(source, Bags):
        bag, *others = bags.bags
        plain = Form(EACH, wraps=bag.form.wraps, interleaved=bag.form.interleaved, tables=len(bag.tables))
        return bag if not others and bag.form == plain else None
    function, operands = step_of(source) or ("", [])
    for vectors, weights in (operands, operands[::-1]) if function == "mul" else ():
        if not isinstance(vectors, SSAValue) or not isinstance(weights, SSAValue) or vectors.type != source.type:
            continue
        is_per_row = shape_of(weights) == (shape[0], *[1] * (len(shape_of(source)) - 1))
        if is_per_row and (found := looked_up(vectors, edit)) and found.weights is None:
            return replace(found, weights=edit.reshape(weights, shape[:1]))
    return None


def _spelling(x: Operand, leaves: set[SSAValue], depth: int = 8) -> Hashable:
    """Integer arithmetic as nested tuples, with "id" for the tensors that it starts from."""
    if not isinstance(x, SSAValue) or uniform(x) is not None:
        return int(uniform(x)) if float(uniform(x)).is_integer() else None
    step = step_of(x) if depth else None
    if step and step[0] in ("to_i32", "to_i64") and depth == 8:  # of a shard's number, which any i32 holds
        return _spelling(step[1][0], leaves, depth - 1)
    if step and step[0] in ("floor_div", "mod", "sub", "max", "less", "select") and x not in leaves:
        return step[0], *(_spelling(operand, leaves, depth - 1) for operand in step[1])
    leaves.add(x)
    return "id"


def _sharding(parts: SSAValue, places: SSAValue, sizes: list[int]) -> tuple[SSAValue, bool] | None:
    """The ids, and whether they are dealt out in turn, if these are their shards and their places there."""
    share, extra = divmod(sum(sizes), len(sizes))
    rest = ("sub", "id", extra) if extra else "id"
    run = ("max", ("floor_div", "id", share + 1), ("floor_div", rest, share))
    in_runs = run, ("select", ("less", run, extra), ("mod", "id", share + 1), ("mod", rest, share))
    in_turn = ("mod", "id", len(sizes)), ("floor_div", "id", len(sizes))
    first = step_of(places)
    # Ids that are themselves made by such arithmetic end it.
    leaves = {x for x in (first[1][:1] if first and first[0] == "floor_div" else ()) if isinstance(x, SSAValue)}
    found = _spelling(parts, leaves), _spelling(places, leaves)
    is_even = sizes == [share + (shard < extra) for shard in range(len(sizes))]
    return (leaves.pop(), found == in_turn) if len(leaves) == 1 and is_even and found in (in_runs, in_turn) else None


@RULES.on(Stitch)
def _shards(op: Stitch, edit: Rewriting) -> SSAValue | None:
    """Ids are partitioned, looked up in a shard each, and stitched back into their order."""
    order, rows = (producer(x, Concat) for x in op.operands)
    if not order or not rows or order.axis or rows.axis or len(shape_of(op.result)) != 2:
        return None
    bags = [bag for x in rows.operands if (bag := looked_up(x, edit))]
    by_place, by_id = producer(viewed(order.operands[0]), Partition), None
    if bags and all(len(bag.operands) == 2 and not bag.form.wraps for bag in bags):
        by_id = producer(viewed(bags[0].operands[1]), Partition)
    if not by_place or not by_id or by_place.operands[1] is not by_id.operands[1]:
        raise Miss("its rows are not lookups of partitioned ids")
    is_whole = [*map(viewed, order.operands)] == [*by_place.results] and len(bags) == len(rows.operands)
    is_whole &= [viewed(bag.operands[1]) for bag in bags] == [*by_id.results]
    sizes = [size for bag in bags if isinstance(size := shape_of(bag.tables[0])[0], int)]
    if not is_whole or not isinstance(uncast(by_place.operands[0]).owner, Iota) or len(sizes) < len(bags):
        raise Miss("it does not put the rows back into the order of their ids")
    if not (found := _sharding(by_id.operands[1], by_id.operands[0], sizes)):
        raise Miss("its ids are sharded neither in even runs nor in turn")
    (ids, interleaved), (count,) = found, shape_of(by_id.operands[0])
    if isinstance(count, int) or shape_of(ids) != (count,):
        return None
    edit.learn(op.binds[0], count)
    return edit.add(
        Bags.of([Bag(Form(EACH, interleaved=interleaved), tuple(bag.tables[0] for bag in bags), ids)], count)
    )


@RULES.on(Gather)
def _spread_distinct(op: Gather, edit: Rewriting) -> SSAValue | None:
    """Looking up the distinct ids and then spreading their rows is looking up all the ids."""
    rows, places = op.operands
    distinct = producer(places, Unique)
    bag = looked_up(rows, edit) if distinct and places is distinct.results[1] and not op.axis else None
    if not distinct or not bag or bag.weights is not None or bag.ids is not distinct.results[0]:
        return None
    spread = Bags.of([replace(bag, ids=distinct.operands[0])], shape_of(places)[0])
    return edit.reshape(edit.add(spread), shape_of(op.result))
