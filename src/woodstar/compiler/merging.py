"""Proves that an entry's rows are independent, so that a server may run several requests as one.

It follows one fact through the ops: in a merged run, this value is the requests' own values, joined along that axis.
The axis is a multiple of one count: of rows, or of a sparse feature's items. What has no such axis is the same for all
requests. An op without a rule here, or any other use of a count, ends the proof, and the requests then run alone.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from woodstar.compiler.ir import bags, checks, composites, core, dots, features, hashes, numerals, ordering, views
from woodstar.compiler.ir import strings as text
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Shape, Size, least, product, resolve, substitute, symbol, symbol_name, symbols_in
from woodstar.compiler.ir.tables import FindKeys, ReadStrings
from woodstar.compiler.ir.types import INTEGERS, axis_of, element_of, shape_of
from woodstar.formats.signature import MAX_MERGED_ROWS, Merging

# Every name of ours begins with this. The rows have bounds, which lets sizes such as max(rows, 1) fold.
_OURS = "merged_"
_MORE_ROWS = f"{_OURS}more_rows"
_ROWS = least(symbol(_MORE_ROWS), MAX_MERGED_ROWS - 1) + 1
_LONGEST = symbol(f"{_OURS}longest")  # of a sparse feature's lists, which company changes

_BY_ELEMENT = (
    *(core.Map, views.Broadcast, views.Bitcast, hashes.Hash, numerals.FormatNumbers, numerals.ParseNumbers),
    *(text.StringLength, text.Substring, text.Strip),
)
_BY_FIRST_OPERAND = (FindKeys, ReadStrings, text.Translate)


class _Unproved(Exception):
    pass


@dataclass(frozen=True)
class _Joined:
    """Unless its role is None, its values point at rows or items, and are shifted as they are joined."""

    axis: int
    count: Size
    role: str | None = None
    items: Size = 0


_ROW_COUNT = _Joined(0, _ROWS, "row count")  # the first number of a shape


def prove_merging(entry: core.Entry) -> Merging | None:
    """For IR whose embedding bags have been fused."""
    try:
        return _Proof(entry).merging
    except _Unproved:
        return None


def _need(condition: object) -> None:
    if not condition:
        raise _Unproved


def _is_fixed(*sizes: Size) -> bool:
    return not any(name.startswith(_OURS) for name in symbols_in(sizes))


class _Proof:
    def __init__(self, entry: core.Entry) -> None:
        self._sizes: dict[str, Size] = {}
        self._joined: dict[SSAValue, _Joined] = {}
        self._counts: dict[str, Size] = {_MORE_ROWS: _ROWS}  # by the one symbol in each
        self.merging = self._suppose(entry)
        for op in entry.ops:
            self._follow(op)
        _need(all(self._joined.get(x) == _Joined(0, _ROWS) for x in entry.returned))

    def _suppose(self, entry: core.Entry) -> Merging:
        """An input has rows unless a bag takes it as items. The server checks each request against this."""
        pointers: dict[SSAValue, tuple[str, Size]] = {}
        for bag in (bag for op in entry.ops if isinstance(op, bags.Bags) for bag in op.bags):
            if bag.groups in entry.block.args:
                assert bag.groups is not None
                by_row = bag.form.grouping == bags.BY_ROW
                parts = filter(None, (bag.ids, bag.weights, bag.mask, bag.groups if by_row else None))
                names = sorted(symbols_in(shape_of(part)[0] for part in parts))
                items = next((self._sizes[name] for name in names if name in self._sizes), None) or self._new_count()
                _need(all(self._sizes.setdefault(name, items) == items for name in names))
                pointer = "indices" if by_row else "offsets", items
                _need(pointers.setdefault(bag.groups, pointer) == pointer)
        for x in entry.block.args:
            if name := symbol_name((shape_of(x) or (0,))[0]):
                self._sizes.setdefault(name, _ROWS)
        roles, numbers = [], {count: number for number, count in enumerate(self._counts.values())}
        for x in entry.block.args:
            if shape_of(x) == (2,) and element_of(x) in INTEGERS:
                self._joined[x] = _Joined(0, _ROWS, "shape")
                roles.append(("shape", 0))
                continue
            count, (role, items) = self._count_along(x, 0), pointers.get(x, (None, 0))
            _need(self._shape(x)[0] == count and (role != "offsets" or (count, len(shape_of(x))) == (_ROWS, 1)))
            self._joined[x] = _Joined(0, count, role, items)
            roles.append((role or "values", numbers[items or count]))
        _need(("values", 0) in roles or any(role in ("offsets", "shape") for role, _ in roles))
        return tuple(roles)

    def _new_count(self) -> Size:
        name = f"{_OURS}items_{len(self._counts)}"
        return self._counts.setdefault(name, symbol(name))

    def _size(self, size: Size) -> Size:
        return substitute(size, self._sizes)

    def _shape(self, x: SSAValue) -> Shape:
        return tuple(map(self._size, shape_of(x)))

    def _varying_axis(self, x: SSAValue) -> int:
        axes = [axis for axis, size in enumerate(self._shape(x)) if not _is_fixed(size)]
        _need(len(axes) == 1)
        return axes[0]

    def _count_along(self, x: SSAValue, axis: int) -> Size:
        _need(self._varying_axis(x) == axis)
        size = self._shape(x)[axis]
        counts = [self._counts[name] for name in symbols_in([size]) if name in self._counts]
        _need(len(counts) == 1 and _is_fixed(factor := size // counts[0]) and factor * counts[0] == size)
        return counts[0]

    def _follow(self, op: Op) -> None:
        given = [self._joined.get(x) for x in op.operands]
        match op:
            case checks.NameSize():
                self._sizes[op.binds[0]] = self._size(op.value)
            case checks.Require():
                _need(self._holds_alike(self._size(op.zero)))
            case checks.ReadSize() if given == [_Joined(0, _ROWS, "shape")]:
                self._sizes |= dict(zip(op.binds, (_ROWS, _LONGEST), strict=True))
            case views.Slice() if given == [_Joined(0, _ROWS, "shape")] and (op.start, op.length) == (0, 1):
                self._joined[op.result] = _ROW_COUNT
            case core.Reshape() if given == [_ROW_COUNT]:
                self._joined[op.result] = _ROW_COUNT
            case checks.ReadSize() if given == [_ROW_COUNT]:
                self._sizes[op.binds[0]] = _ROWS
            case bags.Bags() if any(given):
                for bag in op.bags:
                    self._follow_bag(bag, self._size(op.count))
                self._joined[op.result] = _Joined(0, self._count_along(op.result, 0))
            case features.SparseFeature() if given == [_Joined(1, _ROWS), None]:
                items, (indices, frame, values) = self._new_count(), op.results
                self._sizes |= dict(zip(op.binds, (items, _LONGEST), strict=True))
                self._joined[indices], self._joined[values] = _Joined(0, items, "indices", items), _Joined(0, items)
                self._joined[frame] = _Joined(0, _ROWS, "frame")
                _need(self._shape(frame)[0] == _ROWS)
            case _:
                self._follow_plain(op, [joined for joined in given if joined])

    def _holds_alike(self, zero: Size) -> bool:
        """Whether each request would pass a check of sizes, if their merger does."""
        if symbols_in([zero]) == {_MORE_ROWS}:
            try:
                return not any(resolve(zero, {_MORE_ROWS: more}) for more in range(MAX_MERGED_ROWS))
            except ZeroDivisionError:
                return False
        return _is_fixed(zero) or (_is_fixed(zero // _ROWS) and zero // _ROWS * _ROWS == zero)

    def _follow_bag(self, bag: bags.Bag, rows: Size) -> None:
        each = rows
        if bag.groups is not None:
            groups = self._joined.get(bag.groups) or _Joined(0, 0)
            _need(rows == _ROWS and groups.role == ("indices" if bag.form.grouping == bags.BY_ROW else "offsets"))
            each = groups.items
        parts = bag.tables if bag.ids is None else [x for x in (bag.ids, bag.weights, bag.mask) if x is not None]
        _need(bag.ids is None or not any(table in self._joined for table in bag.tables))
        for x in parts:
            _need(self._joined.get(x) == _Joined(0, self._count_along(x, 0)) and self._shape(x)[0] == each)

    def _follow_plain(self, op: Op, given: list[_Joined]) -> None:
        _need(not isinstance(op, core.Scope) and not any(joined.role for joined in given))
        if not given and _is_fixed(*map(self._size, map(symbol, op.symbols))):
            return
        if isinstance(op, checks.Check):
            return
        _need(not op.binds and op.results)
        axis = self._result_axis(op, [joined.axis if (joined := self._joined.get(x)) else None for x in op.operands])
        for result in op.results:
            self._joined[result] = _Joined(axis, count := self._count_along(result, axis))
            _need(all(joined.count == count for joined in given))

    def _result_axis(self, op: Op, axes: list[int | None]) -> int:
        ranks = [len(shape_of(x)) for x in op.operands]
        match op, axes:
            case _ if isinstance(op, _BY_ELEMENT):
                return self._elementwise(op, axes)
            case core.Reshape(), [int(axis)]:
                new = self._varying_axis(op.result)
                _need(product(self._shape(op.operands[0])[:axis]) == product(self._shape(op.result)[:new]))
                return new
            case views.Transpose(), [int(axis)]:
                return op.axes.index(axis)
            case views.Slice(), [int(axis)] if axis != axis_of(op.result, op.axis):
                _need(_is_fixed(self._size(op.start)))
                return axis
            case views.Slice(), [int(axis)]:
                _need((self._size(op.start), op.step, self._shape(op.result)) == (0, 1, self._shape(op.operands[0])))
                return axis
            case views.Concat() | core.Reduce() | ordering.Scan(), [int(axis), *others]:
                _need(axis != axis_of(op.result, op.axis) and set(others) <= {axis})
                return axis
            case composites.Softmax() | core.TopK() | ordering.Argsort(), [int(axis)] if axis < ranks[0] - 1:
                return axis
            case core.Gather(), [None, 0]:
                return axis_of(op.result, op.axis)
            case core.Gather(), [int(axis), None] if axis != axis_of(op.result, op.axis):
                return axis
            case dots.MatMul(), [int(axis), other] if axis < ranks[0] - 1:
                _need(other is None or (other == axis and ranks[1] == ranks[0] > axis + 2))
                return axis
            case dots.MatMul(), [None, int(axis)] if axis == ranks[1] - 1:
                return ranks[0] - 1
            case ordering.Search(), [None, int(axis)] if ranks[0] == 1:
                return axis
            case features.FindFeatures(), [0, None, None, None]:
                return 1
            case features.DenseFeature(), [1, None] | [1, None, None]:
                return 0
            case _, [int(axis), *others] if isinstance(op, _BY_FIRST_OPERAND) and set(others) == {None}:
                return axis
        raise _Unproved

    def _elementwise(self, op: Op, axes: list[int | None]) -> int:
        """Operands line up from their last axes. One that is not joined must be the same for all places on the axis."""
        result, along = self._shape(op.result), self._varying_axis(op.result)
        for x, axis in zip(op.operands, axes, strict=True):
            shape = self._shape(x)
            own = along - len(result) + len(shape)
            _need((own < 0 or shape[own] == 1) if axis is None else (axis == own and shape[own] == result[along]))
        return along
