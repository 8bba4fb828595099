"""The inner loop of native/kernels/bags.c, for the exact widths and types of one call's tables."""

from collections.abc import Iterable

from woodstar.compiler.codegen.writing import ATTRIBUTES, Body
from woodstar.compiler.ir.bags import INT8_HEAD

WIDEST = 256  # beyond that, a loop over the width costs next to nothing

_STORED = ("f32", "f16", "bf16", "i8")
_ADDS, _DIVIDES, _ACTION_BITS = 4, 8, 4


def drain_source(tables: Iterable[tuple[str, int]]) -> str:
    """For these elements and widths. Each entry of the queue is: from, to, weight, kind."""
    body, kinds = Body(), dict[int, None]()
    for element, width in sorted(tables):
        for action in _STORED.index(element), _STORED.index(element) | _ADDS, _DIVIDES:
            kinds[width << _ACTION_BITS | action] = None
    span = body.value(f"sub i64 {body.value('ptrtoint ptr %end to i64')}, {body.value('ptrtoint ptr %first to i64')}")
    with body.loop(body.value(f"udiv exact i64 {span}, 24")) as index:
        entry = body.at("[24 x i8]", "%first", index)
        row, to, weight, kind = (
            body.value(f"load {type}, ptr {body.at('i8', entry, offset)}")
            for type, offset in (("ptr", 0), ("ptr", 8), ("float", 16), ("i32", 20))
        )
        body.do(f"switch i32 {kind}, label %done [{' '.join(f'i32 {each}, label %kind{each}' for each in kinds)}]")
        for each in kinds:
            body.do(f"kind{each}:")
            _Row(body, each >> _ACTION_BITS).act(each % (1 << _ACTION_BITS), row, to, weight)
            body.do("br label %done")
        body.do("done:")
    return f"define void @drain(ptr noalias %first, ptr %end) {ATTRIBUTES} {{\n{body.text()}\nret void\n}}"


class _Row:
    """A whole row is one vector, which LLVM cuts to the CPU's."""

    def __init__(self, body: Body, width: int) -> None:
        self._body, self._width, self._floats = body, width, f"<{width} x float>"

    def act(self, action: int, row: str, to: str, weight: str) -> None:
        value, floats = self._body.value, self._floats
        if action == _DIVIDES:
            quotients = value(f"fdiv {floats} {self._load('float', to)}, {self._spread(weight)}")
            result = self._body.select(value(f"fcmp oeq float {weight}, 0.0"), floats, "zeroinitializer", quotients)
        else:
            result = self._decode(_STORED[action % _ADDS], row)
        if action & _ADDS:
            result = value(f"fmul {floats} {result}, {self._spread(weight)}")
            result = value(f"fadd {floats} {self._load('float', to)}, {result}")
        self._body.do(f"store {floats} {result}, ptr {to}, align 4")

    def _decode(self, element: str, row: str) -> str:
        value, width, floats = self._body.value, self._width, self._floats
        if element == "f32":
            return self._load("float", row)
        if element == "f16":
            return value(f"fpext <{width} x half> {self._load('half', row)} to {floats}")
        if element == "bf16":
            wide = value(f"zext <{width} x i16> {self._load('i16', row)} to <{width} x i32>")
            return value(f"bitcast <{width} x i32> {value(f'shl <{width} x i32> {wide}, splat (i32 16)')} to {floats}")
        scale, offset = (
            self._spread(value(f"load float, ptr {self._body.at('i8', row, at)}, align 1")) for at in (0, 4)
        )
        codes = value(f"sitofp <{width} x i8> {self._load('i8', self._body.at('i8', row, INT8_HEAD))} to {floats}")
        return value(f"fadd {floats} {value(f'fmul {floats} {codes}, {scale}')}, {offset}")

    def _load(self, type: str, start: str) -> str:
        return self._body.value(f"load <{self._width} x {type}>, ptr {start}, align 1")

    def _spread(self, x: str) -> str:
        value, floats = self._body.value, self._floats
        lone = value(f"insertelement {floats} poison, float {x}, i32 0")
        return value(f"shufflevector {floats} {lone}, {floats} poison, <{self._width} x i32> zeroinitializer")
