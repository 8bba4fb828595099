"""A plan's bytes, as native/runtime/plan.c reads them.

Everything is a little-endian 64-bit word, and a list is its length and then its items.

    plan      = "WSPLAN\\0\\0", version, [blob], [weight], [cache], slots, [entry]
    blob      = length, bytes padded to a word            the constants, then every name
    weight    = name, type, packed, [number]
    cache     = heads, key width, value width, window
    entry     = name, [size], [port], [port], [[[call]]]  inputs, outputs, stages of tasks of calls
    size      = operator, left, right                     operands are earlier sizes
    port      = name, view
    view      = type, [index of a size]
    call      = kernel, label, operands, outputs, each operand, [parameter]
    operand   = space, index, view                        or the space ABSENT alone
    parameter = 0, index of a size | 1, float64

A name or type is the index of a blob.
"""

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

from woodstar.runtime.plan import Call, Entry, Operand, Plan, Port, Size, Space, Stage, Task, Weight

MAGIC = b"WSPLAN\0\0"
VERSION = 1

_ABSENT = len(Space)
_NUMBER, _SYMBOL = 0, 1
_OPERATORS = {"+": 2, "-": 3, "*": 4, "//": 5, "min": 6, "max": 7}

Item = TypeVar("Item")
Words = list[int]


def encode_plan(plan: Plan) -> bytes:
    return _Encoder(plan).encode()


def _listed(items: Sequence[Item], encode: Callable[[Item], Words]) -> Words:
    return [len(items), *(word for item in items for word in encode(item))]


def _pack(words: Words) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


class _Encoder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.names: dict[str, int] = {}
        self.slots = 0
        self.size_indices: dict[Size, int] = {}  # of the current entry
        self.sizes: list[Words] = []

    def encode(self) -> bytes:
        weights = _listed(self.plan.weights, self.weight)
        caches = _listed(self.plan.caches, lambda c: [c.heads, c.key_width, c.value_width, c.window])
        entries = _listed(self.plan.entries, self.entry)
        blobs = [*self.plan.constants, *(name.encode() for name in self.names)]
        padded = (_pack([len(blob)]) + blob + bytes(-len(blob) % 8) for blob in blobs)
        return b"".join(
            [MAGIC, _pack([VERSION, len(blobs)]), *padded, _pack([*weights, *caches, self.slots, *entries])]
        )

    def name(self, text: str) -> int:
        return self.names.setdefault(text, len(self.plan.constants) + len(self.names))

    def size(self, size: Size) -> int:
        if size not in self.size_indices:
            if isinstance(size, tuple):
                record = [_OPERATORS[size[0]], self.size(size[1]), self.size(size[2])]
            else:
                record = [_SYMBOL, 0, 0] if isinstance(size, str) else [_NUMBER, size, 0]
            self.size_indices[size] = len(self.sizes)
            self.sizes.append(record)
        return self.size_indices[size]

    def weight(self, weight: Weight) -> Words:
        return [self.name(weight.name), self.name(weight.type), weight.packed, len(weight.shape), *weight.shape]

    def entry(self, entry: Entry) -> Words:
        self.size_indices, self.sizes = {}, []
        ports = _listed(entry.inputs, self.port) + _listed(entry.outputs, self.port)
        stages = _listed(entry.stages, self.stage)
        return [self.name(entry.name), *_listed(self.sizes, list), *ports, *stages]

    def view(self, view: Port | Operand) -> Words:
        return [self.name(view.type), len(view.shape), *map(self.size, view.shape)]

    def port(self, port: Port) -> Words:
        return [self.name(port.name), *self.view(port)]

    def stage(self, stage: Stage) -> Words:
        return _listed(stage, self.task)

    def task(self, task: Task) -> Words:
        return _listed(task, self.call)

    def call(self, call: Call) -> Words:
        count, *operands = _listed((*call.inputs, *call.outputs), self.operand)
        head = [self.name(call.kernel), self.name(call.label or call.kernel), count, len(call.outputs)]
        return head + operands + _listed(call.parameters, self.parameter)

    def operand(self, operand: Operand | None) -> Words:
        if operand is None:
            return [_ABSENT]
        if operand.space is Space.SLOT:
            self.slots = max(self.slots, operand.index + 1)
        return [operand.space, operand.index, *self.view(operand)]

    def parameter(self, value: "Size | float") -> Words:
        if isinstance(value, float):
            return [1, *struct.unpack("<q", struct.pack("<d", value))]
        return [0, self.size(value)]
