"""Rules that replace an op by less work. A float keeps its bits, but a request may pass that a dropped op failed."""

from itertools import accumulate

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.checks import Check, NameSize, ReadSize, Require, Sizes
from woodstar.compiler.ir.core import Constant, Entry, Gather, Map, Reduce, Reshape, viewed
from woodstar.compiler.ir.interpreter import fold
from woodstar.compiler.ir.op import Op, producer
from woodstar.compiler.ir.scalar import literal
from woodstar.compiler.ir.sizes import SIGNED, Polynomial, Shape, Size, product, symbols_in
from woodstar.compiler.ir.sparse import FillEmptyRows, Nonzero, Partition, Unique
from woodstar.compiler.ir.types import FLOATS, TensorType, axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Concat, Iota, Slice, Transpose
from woodstar.compiler.passes.editing import Operand, single_step, step_of
from woodstar.compiler.passes.facts import are_places, at_most, extremes, first_column, uncast, uniform
from woodstar.compiler.passes.rewriting import Rewriting, Rules, restate
from woodstar.runtime.plan import DTYPES

RULES = Rules()

# The operand that leaves the other as it is, and whether it may come first. A float's -0.0 + 0.0 is not itself.
_NEUTRAL = {"mul": (1, True), "div": (1, False), "floor_div": (1, False), "sub": (0, False), "add": (0, True)}
_NEUTRAL_BOOL = {"and": (1, True), "or": (0, True)}


def remove_redundant(entry: Entry) -> None:
    Rewriting(RULES).run(entry)


def _fits(shape: Shape, whole: Shape) -> bool:
    """Whether it broadcasts to that in every run, so that no check is lost with the op that did so."""
    return all(size in (1, full) for size, full in zip(shape[::-1], whole[::-1], strict=False))


def _stretched(edit: Rewriting, x: SSAValue, shape: Shape) -> SSAValue:
    if (1,) * (len(shape) - len(shape_of(x))) + shape_of(x) == shape:
        return edit.reshape(x, shape)
    return edit.add(Broadcast(x, types=[TensorType.of(shape, element_of(x))]))


def _filled(edit: Rewriting, value: object, like: SSAValue) -> SSAValue:
    return _stretched(edit, edit.add(Constant(value=np.array(value, DTYPES[element_of(like)]))), shape_of(like))


@RULES.on(Reshape)
def _reshape_once(op: Reshape, edit: Rewriting) -> SSAValue | None:
    (x,), shape = op.operands, shape_of(op.result)
    if x.type == op.result.type:
        return x
    is_known = op.checked and product(shape_of(x)) == product(shape)
    return edit.reshape(x, shape) if is_known or x is not viewed(x) else None


@RULES.on(Broadcast)
def _broadcast_once(op: Broadcast, edit: Rewriting) -> SSAValue | None:
    (x,), shape = op.operands, shape_of(op.result)
    if not _fits(shape_of(x), shape):
        return None
    if product(shape_of(x)) == product(shape):
        return edit.reshape(x, shape)
    inner = producer(x, Broadcast)
    return (
        _stretched(edit, inner.operands[0], shape)
        if inner and _fits(shape_of(inner.operands[0]), shape_of(x))
        else None
    )


@RULES.on(Transpose)
def _transpose_once(op: Transpose, edit: Rewriting) -> SSAValue | None:
    (x,) = op.operands
    if inner := producer(x, Transpose):
        return edit.add(Transpose(inner.operands[0], axes=tuple(inner.axes[axis] for axis in op.axes)))
    moved = [axis for axis in op.axes if shape_of(x)[axis] != 1]
    return edit.reshape(x, shape_of(op.result)) if moved == sorted(moved) else None


@RULES.on(Transpose)
def _gather_columns(op: Transpose, edit: Rewriting) -> SSAValue | None:
    """Rows picked between two transposes are columns. PyTorch writes x[:, i, j] this way."""
    picked = producer(op.operands[0], Gather)
    if op.axes != (1, 0) or not picked or picked.axis or not picked.result.has_one_use():
        return None
    table, ids = picked.operands
    first = producer(viewed(table), Transpose)
    if not first or first.axes != (*range(1, len(first.axes)), 0) or shape_of(first.result)[-1] != shape_of(table)[1]:
        return None
    return edit.add(Gather(edit.reshape(first.operands[0], shape_of(table)[::-1]), ids, axis=1, wrap=picked.wrap))


@RULES.on(Slice)
def _slice_less(op: Slice, edit: Rewriting) -> SSAValue | None:
    """The whole of a tensor, or of one piece of a concat."""
    (x,), axis = op.operands, axis_of(op.result, op.axis)
    joined = producer(x, Concat)
    pieces = joined.operands if joined and axis_of(x, joined.axis) == axis else [x]
    lengths = [shape_of(piece)[axis] for piece in pieces]
    places = [(0, shape_of(x)[axis], x), *zip(accumulate(lengths, initial=0), lengths, pieces, strict=False)]
    found = (piece for *place, piece in places if [op.start, op.length] == place and piece.type == op.result.type)
    return next(found, None) if op.step == 1 else None


@RULES.on(Gather)
def _gather_less(op: Gather, edit: Rewriting) -> SSAValue | None:
    (table, given), axis = op.operands, axis_of(op.result, op.axis)
    ids, size = uncast(given), shape_of(table)[axis]
    if isinstance(ids.owner, Iota) and table.type == op.result.type:
        return table
    if are_places(ids, size) and (value := uniform(table)) is not None:
        return _filled(edit, value, op.result)
    # Looking up the distinct ids and then spreading their rows is looking up all the ids.
    distinct, rows = producer(ids, Unique), producer(table, Gather)
    if distinct and ids is distinct.results[1] and not axis:
        if table is distinct.results[0] and element_of(table) not in FLOATS:
            return distinct.operands[0]
        if rows and not rows.axis and uncast(rows.operands[1]) is distinct.results[0]:
            return edit.add(Gather(rows.operands[0], distinct.operands[0], axis=0, wrap=rows.wrap))
    wrap = int(op.wrap and not are_places(ids, size))
    return None if ids is given and wrap == op.wrap else edit.add(Gather(table, ids, axis=axis, wrap=wrap))


def _same_as(function: str, operands: list[Operand], element: str) -> Operand | None:
    """An operand that the function gives back."""
    first, *others = operands
    if function == "select":
        return None if uniform(first) is None else others[not uniform(first)]
    if function in ("mod", "fmod") and (divisors := extremes(others[0])) and are_places(first, divisors[0]):
        return first
    neutral, commutes = (_NEUTRAL_BOOL if element == "bool" else _NEUTRAL).get(function, (None, False))
    if neutral is None or (function == "add" and element in FLOATS):
        return None
    for kept, other in [operands, operands[::-1]][: 1 + commutes]:
        if uniform(other) == neutral and not np.signbit(uniform(other)):
            return kept
    return None


def _decided(function: str, operands: list[Operand]) -> bool | None:
    if function not in ("less", "less_equal") or not (a := extremes(operands[0])) or not (b := extremes(operands[1])):
        return None
    gap = int(function == "less")
    return True if at_most(a[1] + gap, b[0]) else False if at_most(b[1] + 1 - gap, a[0]) else None


@RULES.on(Map)
def _map_less(op: Map, edit: Rewriting) -> SSAValue | None:
    shape, step = shape_of(op.result), single_step(op)
    if not step or not all(_fits(shape_of(x), shape) for x in op.operands):
        return None
    (function, operands), element = step, element_of(op.result)
    if (kept := _same_as(function, operands, element)) is not None:
        return _stretched(edit, kept, shape) if isinstance(kept, SSAValue) else _filled(edit, uniform(kept), op.result)
    if (truth := _decided(function, operands)) is not None:
        return _filled(edit, truth, op.result)
    if op.is_cast and element_of(source := uncast(op.result)) == element and source is not op.result:
        return source

    # A map broadcasts by itself.
    def smaller(x: Operand) -> Operand:
        wide = producer(x, Broadcast) if isinstance(x, SSAValue) else None
        if wide and (value := uniform(x)) is not None:
            return literal(np.array(value, DTYPES[element_of(wide.result)]))
        return wide.operands[0] if wide and _fits(shape_of(wide.operands[0]), shape_of(wide.result)) else x

    narrowed = list(map(smaller, operands))
    if all(new is old for new, old in zip(narrowed, operands, strict=True)):
        return None
    if not any(isinstance(x, SSAValue) for x in narrowed):
        first = op.operands[0]
        narrowed[operands.index(first)] = edit.add(Constant(value=np.array(uniform(first), DTYPES[element_of(first)])))
    return _stretched(edit, edit.map(function, *narrowed), shape)


@RULES.on(Map)
def _fold_map(op: Map, edit: Rewriting) -> SSAValue | None:
    constants = [x.owner.value for x in op.operands if isinstance(x.owner, Constant)]
    folded = fold(op, constants) if len(constants) == len(op.operands) and op.exact else None
    return edit.add(Constant(value=folded.arrays[0])) if folded else None


@RULES.on(Check, Require)
def _holds(op: Check | Require, edit: Rewriting) -> list[SSAValue] | None:
    return [] if (op.zero == 0 if isinstance(op, Require) else uniform(op.operands[0])) else None


def _is_plain(size: Size) -> bool:
    """Whether it may stand for a dimension in other sizes."""
    is_short = isinstance(size, Polynomial) and len(size.terms) == 1 and len(repr(size)) < 40
    return is_short and at_most(0, size) and not any(name.startswith(SIGNED) for name in symbols_in([size]))


@RULES.on(Nonzero)
def _all_places(op: Nonzero, edit: Rewriting) -> SSAValue | None:
    (count,) = shape_of(op.operands[0])
    if not uniform(op.operands[0]) or not _is_plain(count):
        return None
    edit.learn(op.binds[0], count)
    return edit.add(Iota(count=count))


def _rows_counted(x: SSAValue) -> Size | None:
    """If it is one more than the last row of a sparse tensor that has no empty one: the number of rows."""
    for wanted in ("add", 1), ("max", -1):
        step = step_of(viewed(x))
        if not step or (step[0], uniform(step[1][-1])) != wanted or not isinstance(operand := step[1][0], SSAValue):
            return None
        x = operand
    largest = producer(viewed(uncast(x)), Reduce)
    if not largest or largest.kind != "max" or len(shape_of(largest.operands[0])) != 1:
        return None
    indices = first_column(uncast(largest.operands[0]))
    filled = producer(indices, FillEmptyRows) if indices else None
    return filled.rows if filled and indices is filled.results[0] else None


@RULES.on(ReadSize, NameSize)
def _known_size(op: ReadSize | NameSize, edit: Rewriting) -> list[SSAValue] | None:
    if isinstance(op, NameSize):
        sizes = [op.value]
    elif (known := producer(viewed(op.operands[0]), Sizes)) and element_of(known.result) == "i64":
        sizes = list(known.values)
    elif (rows := _rows_counted(op.operands[0])) is not None:
        sizes = [rows]
    else:
        return None
    if not all(map(_is_plain, sizes)):
        return None
    for name, size in zip(op.binds, sizes, strict=True):
        edit.learn(name, size)
    return []


def _counted_by(op: Op) -> tuple[object, ...]:
    """What decides the symbols that it binds."""
    if isinstance(op, Partition):
        return op.operands[1], len(op.binds)
    return (op.operands[0], op.rows) if isinstance(op, FillEmptyRows) else (op.operands[0],)


@RULES.on(Nonzero, Unique, Partition, FillEmptyRows)
def _same_counts(op: Op, edit: Rewriting) -> list[SSAValue] | None:
    """Sizes of the same origin share a symbol."""
    decider, *_ = wanted = _counted_by(op)
    assert isinstance(decider, SSAValue)
    twins = [use.operation for use in decider.uses if type(use.operation) is type(op) and edit.precedes(use.operation)]
    for twin in twins:
        if isinstance(twin, Op) and _counted_by(twin) == wanted:
            sizes = dict(zip(op.binds, map(edit.known, twin.bound), strict=True))
            for name, size in sizes.items():
                edit.learn(name, size)
            if tuple(twin.operands) == tuple(op.operands):
                shapes = (tuple(map(edit.known, shape_of(x))) for x in op.results)
                return [edit.reshape(x, shape) for x, shape in zip(twin.results, shapes, strict=True)]
            restate(op, sizes)
            break
    return None
