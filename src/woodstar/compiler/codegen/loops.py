"""A region's function: for each row, a nest of loops for each value that is stored, and then one for the result."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple, TypeAlias, cast

from xdsl.ir import SSAValue

from woodstar.compiler.codegen.regions import Region, without_ones
from woodstar.compiler.codegen.scalars import apply, compute, type_of
from woodstar.compiler.codegen.writing import ATTRIBUTES, Body, number
from woodstar.compiler.ir.core import Map, Reduce, Reshape, neutral
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Shape, Size, product
from woodstar.compiler.ir.types import axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Concat, Slice, Transpose
from woodstar.runtime.plan import DTYPES

Index: TypeAlias = tuple[str, ...]

_JOINS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_STRANDS = 16  # as in native/kernels/combining.c


class Function(NamedTuple):
    """It takes the addresses of the region's inputs and result, these sizes, and a range of rows."""

    source: str
    sizes: list[Size]


class _Place(NamedTuple):
    """A whole tensor in memory, or without `has_rows` only the row at hand."""

    start: str
    has_rows: bool


def region_function(region: Region) -> Function:
    return _Writer(region).function()


def _stored_type(element: str) -> str:
    return "i8" if element == "bool" else type_of(element)


class _Writer:
    def __init__(self, region: Region) -> None:
        self._region, self._body = region, Body()
        self._places = {x: _Place(f"%p{index}", True) for index, x in enumerate(region.inputs)}
        self._sizes: dict[Size, str] = {}
        self._assumed: dict[str, None] = {}  # comparisons of sizes
        self._known: dict[tuple[SSAValue, Index], str] = {}  # within the innermost loop at hand

    def function(self) -> Function:
        body, (*inner, last), count = self._body, self._region.ops, len(self._places)
        with body.loop("%end", "%first") as row:
            for op in (op for op in inner if op in self._region.stored):
                elements = cast(int, product(shape_of(op.result)[1:]))
                self._write(op, _Place(body.variable(_stored_type(element_of(op.result)), elements), False), row)
            self._write(last, _Place(f"%p{count}", True), row)
        # The loops are a function of their own, since only arguments can be declared not to overlap.
        taken = [*(f"ptr noalias %p{i}" for i in range(count + 1)), *(f"i64 {x}" for x in self._sizes.values())]
        arguments = ", ".join([*taken, "i64 %first", "i64 %end"])
        outer = Body()
        for index in range(count + 1):
            outer.do(f"%p{index} = load ptr, ptr {outer.at('ptr', '%operands', index)}")
        for index, name in enumerate(self._sizes.values()):
            outer.do(f"{name} = load i64, ptr {outer.at('i64', '%sizes', index)}")
        holds = reduce(lambda a, b: outer.value(f"and i1 {a}, {outer.value(b)}"), self._assumed, "true")
        outer.do(f"br i1 {holds}, label %run, label %refuse\nrefuse:\nret i1 false")
        outer.do(f"run:\ncall void @rows({arguments})\nret i1 true")
        lines = [
            *body.declarations,
            f"define internal void @rows({arguments}) alwaysinline {ATTRIBUTES} {{\n{body.text()}\nret void\n}}",
            f"define zeroext i1 @region(ptr %operands, ptr %sizes, i64 %first, i64 %end) {ATTRIBUTES} {{",
            outer.text(),
            "}",
        ]
        return Function("\n".join(lines), list(self._sizes))

    def _size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else self._sizes.setdefault(size, f"%s{len(self._sizes)}")

    def _assume(self, a: Size, relation: str, b: Size) -> None:
        self._assumed[f"icmp {relation} i64 {self._size(a)}, {self._size(b)}"] = None

    def _affine(self, index: str, factor: str | int, addend: str | int) -> str:
        return self._body.value(f"add nsw i64 {self._body.value(f'mul nsw i64 {index}, {factor}')}, {addend}")

    @contextmanager
    def _nest(self, shape: Shape) -> Iterator[Index]:
        with ExitStack() as stack:
            self._known = {}
            yield tuple(stack.enter_context(self._body.loop(self._size(size))) for size in shape)

    def _address(self, x: SSAValue, place: _Place, index: Index) -> str:
        offset = index[0] if place.has_rows and index else "0"
        for size, at in zip(shape_of(x)[1:], index[1:], strict=True):
            offset = self._affine(offset, self._size(size), at)
        return self._body.at(_stored_type(element_of(x)), place.start, offset)

    def _load(self, element: str, address: str) -> str:
        value = self._body.value(f"load {_stored_type(element)}, ptr {address}")
        return self._body.value(f"icmp ne i8 {value}, 0") if element == "bool" else value

    def _store(self, element: str, address: str, value: str) -> None:
        value = self._body.value(f"zext i1 {value} to i8") if element == "bool" else value
        self._body.do(f"store {_stored_type(element)} {value}, ptr {address}")

    def _write(self, op: Op, place: _Place, row: str) -> None:
        result, element = op.result, element_of(op.result)
        if isinstance(op, Reduce):
            self._reduce(op, place, row)
        elif isinstance(op, Concat):
            axis, start = axis_of(result, op.axis), cast(Size, 0)
            for piece in op.operands:
                with self._nest(shape_of(piece)[1:]) as rest:
                    index = [row, *rest]
                    value = self._element(piece, tuple(index))
                    index[axis] = self._affine(index[axis], 1, self._size(start))
                    self._store(element, self._address(result, place, tuple(index)), value)
                start += shape_of(piece)[axis]
        else:
            with self._nest(shape_of(result)[1:]) as rest:
                value = self._element(result, (row, *rest))
                self._store(element, self._address(result, place, (row, *rest)), value)
        self._places[result] = place

    def _reduce(self, op: Reduce, place: _Place, row: str) -> None:
        """In the precompiled kernel's order: row after row, but a long last axis in strands."""
        body, (x,), element = self._body, op.operands, element_of(op.result)
        shape, axis = shape_of(x), axis_of(x, op.axis)
        count, inner = self._size(shape[axis]), shape[axis + 1 :]
        nothing = number(neutral(op.kind, DTYPES[element]), type_of(element))

        def join(address: str, value: str) -> None:
            self._store(element, address, apply(body, _JOINS[op.kind], element, self._load(element, address), value))

        with self._nest(shape[1:axis]) as outer:

            def total(rest: Index) -> str:
                return self._address(op.result, place, (row, *outer, "0", *rest))

            with self._nest(inner) as rest:
                self._store(element, total(rest), nothing)
            done = "0"
            if not isinstance(product(inner), int):
                self._assume(product(inner), "ne", 1)
            elif product(inner) == 1:
                ones, strands = ("0",) * len(inner), body.variable(_stored_type(element), _STRANDS)
                is_long = body.value(f"icmp sge i64 {count}, {2 * _STRANDS}")
                rounds = body.select(is_long, "i64", body.value(f"udiv i64 {count}, {_STRANDS}"), "0")
                with self._nest((_STRANDS,)) as (strand,):
                    self._store(element, body.at(_stored_type(element), strands, strand), nothing)
                with body.loop(rounds) as round, self._nest((_STRANDS,)) as (strand,):
                    value = self._element(x, (row, *outer, self._affine(round, _STRANDS, strand), *ones))
                    join(body.at(_stored_type(element), strands, strand), value)
                with body.loop(body.select(is_long, "i64", str(_STRANDS), "0")) as strand:
                    join(total(ones), self._load(element, body.at(_stored_type(element), strands, strand)))
                done = self._affine(rounds, _STRANDS, 0)
            with body.loop(count, done) as at, self._nest(inner) as rest:
                join(total(rest), self._element(x, (row, *outer, at, *rest)))

    def _element(self, x: SSAValue, index: Index) -> str:
        if (x, index) not in self._known:
            self._known[x, index] = self._new_element(x, index)
        return self._known[x, index]

    def _place_of(self, x: SSAValue) -> _Place | None:
        return self._places.get(x) or (self._place_of(x.owner.operands[0]) if isinstance(x.owner, Reshape) else None)

    def _new_element(self, x: SSAValue, index: Index) -> str:
        if place := self._place_of(x):
            return self._load(element_of(x), self._address(x, place, index))
        op, shape = cast(Op, x.owner), shape_of(x)
        source, moved = op.operands[0], list(index)
        match op:
            case Map():
                leaves = [self._element(leaf, self._broadcast(index, shape, shape_of(leaf))) for leaf in op.operands]
                return compute(self._body, op.formula, leaves)
            case Reshape():
                assert without_ones(shape[1:]) == without_ones(shape_of(source)[1:])
                kept = (at for at, size in zip(index[1:], shape[1:], strict=True) if size != 1)
                moved[1:] = ["0" if size == 1 else next(kept) for size in shape_of(source)[1:]]
            case Transpose():
                moved = [index[op.axes.index(axis)] for axis in range(len(index))]
            case Slice():
                moved[op.axis] = self._affine(index[op.axis], op.step, self._size(op.start))
            case _:
                moved = list(self._broadcast(index, shape, shape_of(source)))
        return self._element(source, tuple(moved))

    def _broadcast(self, index: Sequence[str], whole: Shape, own: Shape) -> Index:
        """A size that only a run can show to be 1 is assumed not to be."""
        skipped = len(whole) - len(own)
        for size, full in zip(own, whole[skipped:], strict=True):
            if size not in (1, full):
                self._assume(size, "eq", full)
        return tuple("0" if size == 1 else at for size, at in zip(own, index[skipped:], strict=True))
