"""Recognises a loop that sums one bag in each iteration, as PyTorch's exporters write an EmbeddingBag.

They spell it differently, so the body is not matched but followed, op by op, for an iteration whose number is a symbol.
Each value must turn out to be one of a few kinds. The loop is a bag if it collects the sum of a span of looked-up rows.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import Block, SSAValue

from woodstar.compiler.ir.bags import BY_OFFSET, Bag, Bags, Form
from woodstar.compiler.ir.checks import NameSize, ReadSize, Require, Sizes
from woodstar.compiler.ir.control import If, Loop
from woodstar.compiler.ir.core import Constant, Gather, Map, Reduce, Reshape, block_ops, viewed, yielded
from woodstar.compiler.ir.op import Op, producer
from woodstar.compiler.ir.sizes import (
    Applied,
    Polynomial,
    Size,
    greatest,
    least,
    product,
    substitute,
    symbol,
)
from woodstar.compiler.ir.types import INTEGERS, element_of, shape_of
from woodstar.compiler.ir.views import Concat, Slice, python_slice
from woodstar.compiler.passes.editing import Operand, single_step, step_of
from woodstar.compiler.passes.facts import at_most, uniform
from woodstar.compiler.passes.lookups import looked_up
from woodstar.compiler.passes.rewriting import Miss, Rewriting, Rules
from woodstar.runtime.plan import MAX_TRIPS

RULES = Rules()


@dataclass(frozen=True)
class _Element:
    vector: SSAValue
    place: Size


@dataclass(frozen=True)
class _Span:
    """x[start:end]; or with a table, the rows for those ids; times weights[start:end]; and perhaps summed."""

    x: SSAValue
    start: _Element
    end: _Element
    table: Gather | None = None
    weights: SSAValue | None = None
    is_summed: bool = False


@dataclass(frozen=True)
class _Comparison:
    function: str
    operands: tuple["_Kind", ...]


# A size stands for a tensor of one integer, and a value for itself: something from outside the loop.
_Kind: TypeAlias = Size | _Element | _Span | _Comparison | SSAValue


def _outside(x: Operand) -> _Kind:
    if isinstance(x, SSAValue) and (element_of(x) not in INTEGERS or product(shape_of(x)) != 1):
        return x
    if isinstance(x, SSAValue) and (sizes := producer(viewed(x), Sizes)):
        return sizes.values[0]
    if isinstance(number := uniform(x), int) or isinstance(x, SSAValue):
        return x if isinstance(x, SSAValue) and number is None else int(number)
    raise Miss("its body computes with floats")


def _element(vector: SSAValue, place: Size) -> _Element:
    while (part := producer(vector, Slice)) and part.step == 1:
        vector, place = part.operands[0], place + part.start
    return _Element(vector, place)


class _Iteration:
    """Iteration `index` of `count`. It must be able to show that all its sizes and requirements hold."""

    def __init__(self, index: Size, count: Size) -> None:
        self.index = index
        # count is a symbol plus a number, perhaps held above zero. Here it is more than the index.
        (name, *others) = count.symbols if isinstance(count, Polynomial) else ("",)
        offsets = [k for k in (0, -1) if not others and name and count == greatest(symbol(name) + k, 0)]
        if not offsets:
            raise Miss("its number of iterations is no dimension")
        self._sizes: dict[str, Size] = {name: index + 1 + symbol("#later") - offsets[0]}
        self._read: dict[str, _Element] = {}
        self.kinds: dict[SSAValue, _Kind] = {}

    def size(self, size: Size) -> Size:
        return substitute(size, self._sizes)

    def kind(self, x: Operand) -> _Kind:
        return self.kinds[x] if isinstance(x, SSAValue) and x in self.kinds else _outside(x)

    def follow(self, block: Block) -> list[_Kind]:
        for op in block_ops(block):
            match op:
                case NameSize():
                    self._sizes[op.binds[0]] = self.size(op.value)
                case ReadSize() if isinstance(read := self.kind(op.operands[0]), _Element):
                    self._read[op.binds[0]] = read
                case ReadSize() if isinstance(known := self.kind(op.operands[0]), int | Polynomial):
                    self._sizes[op.binds[0]] = self.size(known)
                case Require() if self.size(op.zero) == 0:
                    pass
                case _:
                    found = self._result(op, list(map(self.kind, op.operands))) if len(op.results) == 1 else None
                    if found is None:
                        raise Miss(f"its body has a {op.name.removeprefix('ws.')} that a bag would not do")
                    self.kinds[op.result] = found
        return list(map(self.kind, yielded(block)))

    def _result(self, op: Op, operands: list[_Kind]) -> _Kind | None:
        match op, operands:
            case Sizes(values=(size,)), []:
                return size
            case Constant(), []:
                return _outside(op.result)
            case Reshape(), [_Span(is_summed=False) as span]:
                return span if self.size(shape_of(op.result)[0] - shape_of(op.operands[0])[0]) == 0 else None
            case Reshape(), [found] if not isinstance(found, SSAValue):
                return found
            case Gather(), [SSAValue() as vector, int() | Polynomial() as place] if len(shape_of(vector)) == 1:
                return self._element(vector, place)
            case Gather(axis=0) as gather, [SSAValue(), _Span(table=None, weights=None, is_summed=False) as span]:
                return replace(span, table=gather)
            case Slice(axis=0, step=1) as part, [SSAValue() as x]:
                is_one = len(shape_of(x)) == 1 and self.size(part.length) == 1
                return self._element(x, part.start) if is_one else self._span(x, part)
            case Reduce(kind="sum", axis=0), [_Span(is_summed=False) as span]:
                return replace(span, is_summed=True)
            case If(binds=()) as branches, [_Comparison("equal", ends)]:
                # An empty span sums to zeros anyway.
                (then,), (rest,) = map(self.follow, branches.blocks)
                is_sum = isinstance(rest, _Span) and rest.is_summed and {rest.start, rest.end} == set(ends)
                return rest if is_sum and isinstance(then, SSAValue) and uniform(then) == 0 else None
            case Map() as mapping, _ if step := single_step(mapping):
                return self._apply(mapping, *step)
        return None

    def _element(self, vector: SSAValue, place: Size) -> _Element | None:
        place = self.size(place)
        return (
            _element(vector, place)
            if at_most(0, place) and at_most(place + 1, self.size(shape_of(vector)[0]))
            else None
        )

    def _span(self, x: SSAValue, op: Slice) -> _Span | None:
        wanted, length = (self.size(op.start), self.size(op.length)), self.size(shape_of(x)[0])
        for start in self._read:
            for end in self._read:
                if python_slice(length, symbol(start), symbol(end), 1) == wanted:
                    return _Span(x, self._read[start], self._read[end])
        return None

    def _apply(self, op: Map, function: str, operands: list[Operand]) -> _Kind | None:
        kinds = tuple(map(self.kind, operands))
        match function, kinds:
            case "add", (int() | Polynomial() as a, int() | Polynomial() as b):
                return a + b
            case "equal" | "less", _:
                return _Comparison(function, kinds)
            case "mul", (
                _Span(table=Gather(), weights=None, is_summed=False) as rows,
                _Span(table=None, is_summed=False) as by,
            ):
                shape, scales = shape_of(op.result), operands[1]
                is_column = isinstance(scales, SSAValue) and (len(shape), shape_of(scales)[1:]) == (2, (1,))
                is_alike = (rows.start, rows.end, shape_of(rows.x)) == (by.start, by.end, shape_of(by.x))
                return replace(rows, weights=by.x) if is_column and is_alike else None
        return None


def _count(op: Loop) -> Size:
    """How often it runs, if it is a `for`, or a `while` that counts up from zero."""
    proceed, *carried = op.operands
    if not carried and uniform(proceed):
        limit = op.trips.terms[0][0][0] if isinstance(op.trips, Polynomial) else None
        limits = [x for x in limit.operands if least(x, MAX_TRIPS) == op.trips] if isinstance(limit, Applied) else []
        return limits[0] if limits else op.trips
    function, operands = step_of(viewed(proceed)) or ("", [])
    if len(carried) == 1 and _outside(carried[0]) == 0 and op.trips == MAX_TRIPS and function == "less":
        first, count = map(_outside, operands)
        if first == 0 and isinstance(count, Polynomial):
            return count
    raise Miss("it does not just count its iterations")


@RULES.on(Loop)
def _sum_of_spans(op: Loop, edit: Rewriting) -> list[SSAValue] | None:
    carried = op.body.args
    if len(op.results) != len(carried) + 1 or len(carried) > 1 or element_of(op.results[-1]) != "f32":
        return None
    count, index = _count(op), op.bound[0]
    iteration = _Iteration(index, count)
    iteration.kinds.update(dict.fromkeys(carried, index))
    *control, span = iteration.follow(op.body)
    counts = control == [_Comparison("less", (index + 1, count)), index + 1]
    if not (counts if carried else isinstance(control[0], SSAValue) and uniform(control[0])):
        raise Miss("it does not just count its iterations")
    offsets = span.start.vector if isinstance(span, _Span) else op.result
    if not isinstance(span, _Span) or not span.is_summed or shape_of(yielded(op.body)[-1])[0] != 1:
        raise Miss("it does not collect one sum of rows in each iteration")
    if (span.start, span.end) != (_Element(offsets, index), _Element(offsets, index + 1)):
        raise Miss("its spans do not run from each offset to the next")
    if span.table:
        table = span.table.operands[0]
        matrix = edit.reshape(table, (shape_of(table)[0], product(shape_of(table)[1:])))
        bag: Bag | None = Bag(Form(BY_OFFSET, wraps=span.table.wrap), (matrix,), span.x, weights=span.weights)
    else:
        bag = looked_up(span.x, edit)
    if not bag or element_of(offsets) not in ("i32", "i64") or len(shape_of(bag.operands[len(bag.tables)])) != 1:
        raise Miss("its rows are not just looked up and weighted")
    # The kernel ends the last bag with the ids by itself.
    joined = producer(offsets, Concat)
    if joined and len(joined.operands) == 2 and shape_of(joined.operands[0]) == (count,):
        offsets = joined.operands[0] if _outside(joined.operands[1]) == shape_of(span.x)[0] else offsets
    for name in op.binds:
        edit.learn(name, count)
    sums = edit.add(Bags.of([replace(bag, form=bag.form._replace(grouping=BY_OFFSET), groups=offsets)], count))
    counted = [edit.add(Sizes(values=(count,), types=[x.type])) for x in carried]
    return [*counted, edit.reshape(sums, (count, *shape_of(op.results[-1])[1:]))]
