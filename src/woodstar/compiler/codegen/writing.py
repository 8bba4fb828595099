"""A function's body in LLVM's text, written a line at a time."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from woodstar.compiler.ir.settings import to_f32

# No call of memcpy and no table of addresses: the code is linked against nothing.
ATTRIBUTES = 'nounwind "no-builtins" "no-jump-tables"="true"'


def number(value: float, type: str = "float") -> str:
    """LLVM takes a float as the bits of the equal double."""
    if type not in ("float", "double"):
        return str(int(value))
    return "0x" + struct.pack(">d", to_f32(value) if type == "float" else value).hex()


class Body:
    """Values are their names in the text. Variables live on the stack, from where LLVM moves them to registers."""

    def __init__(self) -> None:
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.declarations: dict[str, None] = {}

    def text(self) -> str:
        return "\n".join([*self._variables, *self._lines])

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, line: str) -> None:
        self._lines.append(line)

    def value(self, expression: str) -> str:
        name = "%" + self.name()
        self._lines.append(f"{name} = {expression}")
        return name

    def intrinsic(self, name: str, gives: str, type: str, *operands: str) -> str:
        kinds = [type] if gives == type else [gives, type]
        full = ".".join(["@llvm", name, *(re.sub("float", "f32", re.sub("double", "f64", kind)) for kind in kinds)])
        self.declarations[f"declare {gives} {full}({', '.join([type] * len(operands))})"] = None
        return self.value(f"call {gives} {full}({', '.join(f'{type} {x}' for x in operands)})")

    def variable(self, type: str, count: int = 1) -> str:
        name = "%" + self.name()
        self._variables.append(f"{name} = alloca [{count} x {type}], align 64")
        return name

    def select(self, condition: str, type: str, yes: str, no: str) -> str:
        return self.value(f"select i1 {condition}, {type} {yes}, {type} {no}")

    def at(self, type: str, start: str, index: str | int) -> str:
        return self.value(f"getelementptr inbounds {type}, ptr {start}, i64 {index}")

    @contextmanager
    def loop(self, end: str, first: str = "0") -> Iterator[str]:
        if (first, end) == ("0", "1"):
            yield "0"
            return
        counter, label = self.variable("i64"), self.name()
        self.do(f"store i64 {first}, ptr {counter}\nbr label %{label}\n{label}:")
        index = self.value(f"load i64, ptr {counter}")
        self.do(f"br i1 {self.value(f'icmp slt i64 {index}, {end}')}, label %{label}.body, label %{label}.end")
        self.do(f"{label}.body:")
        yield index
        self.do(f"store i64 {self.value(f'add nsw i64 {index}, 1')}, ptr {counter}\nbr label %{label}\n{label}.end:")
