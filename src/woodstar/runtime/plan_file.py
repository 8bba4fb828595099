"""A plan's bytes, as native/runtime/plan.c reads them.

Everything is a little-endian 64-bit word, and a list is its length and then its items.

    plan      = "WSPLAN\\0\\0", version, [blob], text, [weight], [cache], slots, functions, [entry]
    blob      = length, bytes padded to a word            the constants, the text, then every name
    weight    = name, type, packed, [number]
    cache     = heads, key width, value width, window | 0, a state's values, 0, 0 | 0, 0, a limit of short sequences, 0
    entry     = name, [size], [port], range, [port], range, [stage]           inputs, then outputs
    size      = operator, left, right                     operands are earlier sizes
    range     = first, end                                the sizes to work out at this point of a run
    port      = name, view
    view      = type, [index of a size]
    stage     = 0, [[call]] | 1, trips, counter, proceed, range, [stage]      tasks of calls, or a repeat
              | 2, [[call]], two sizes for each task, range                   or tasks with their costs
    call      = kernel, label, advice, function, stands for, operands, outputs, each operand, [parameter], range,
                [symbol], range
    operand   = space, index, view                        or the space ABSENT alone
    parameter = 0, index of a size | 1, float64

A name, a type or the text is the index of a blob. A call's second range is worked out once it has bound its symbols.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from woodstar.runtime.plan import (
    Cache,
    Call,
    Clusters,
    Entry,
    Kept,
    Operand,
    Plan,
    Port,
    Repeat,
    Size,
    Space,
    Stage,
    State,
    Task,
    Weight,
    calls_in,
)

MAGIC = b"WSPLAN\0\0"
VERSION = 3  # bundles hold plans, so it rises whenever an earlier plan would fail or mean something else

_ABSENT = len(Space)
_NUMBER, _SYMBOL = 0, 1
_OPERATORS = {"+": 2, "-": 3, "*": 4, "//": 5, "min": 6, "max": 7, "broadcast": 8}

Item = TypeVar("Item")
Words = list[int]


def encode_plan(plan: Plan) -> bytes:
    return _Encoder(plan).encode()


def is_current(plan: bytes) -> bool:
    return plan.startswith(MAGIC + _pack([VERSION]))


def _listed(items: Sequence[Item], encode: Callable[[Item], Words]) -> Words:
    return [len(items), *(word for item in items for word in encode(item))]


def _kept(kept: Kept) -> Words:
    if isinstance(kept, Cache):
        return [kept.heads, kept.key_width, kept.value_width, kept.window]
    return [0, kept.values, 0, 0] if isinstance(kept, State) else [0, 0, kept.length, 0]


def _pack(words: Words) -> bytes:
    return struct.pack(f"<{len(words)}q", *words)


def _bound(stages: Iterable[Stage]) -> Iterator[str]:
    for stage in stages:
        if isinstance(stage, Repeat):
            yield from (stage.counter, *_bound(stage.stages))
        else:
            yield from (name for call in calls_in([stage]) for name in call.binds)


class _Sizes:
    """One entry's sizes, in the order that a run needs them. An expression is listed again where it may be stale."""

    def __init__(self) -> None:
        self.records: list[Words] = []
        self._symbols: list[frozenset[str]] = []  # of each record
        self._leaves: dict[Size, int] = {}
        self._known: dict[Size, int] = {}
        self._placed = 0

    def index(self, size: Size) -> int:
        table = self._known if isinstance(size, tuple) else self._leaves
        if size not in table:
            if isinstance(size, tuple):
                left, right = self.index(size[1]), self.index(size[2])
                record, symbols = [_OPERATORS[size[0]], left, right], self._symbols[left] | self._symbols[right]
            elif isinstance(size, str):
                record, symbols = [_SYMBOL, 0, 0], frozenset([size])
            else:
                record, symbols = [_NUMBER, size, 0], frozenset()
            table[size] = len(self.records)
            self.records.append(record)
            self._symbols.append(symbols)
        return table[size]

    def range(self) -> Words:
        """Those that are new since the last range."""
        first, self._placed = self._placed, len(self.records)
        return [first, self._placed]

    def forget(self, symbols: Iterable[str]) -> None:
        """These are about to get new values."""
        if used := {name for name in symbols if name in self._leaves}:
            self._known = {size: index for size, index in self._known.items() if used.isdisjoint(self._symbols[index])}

    @contextmanager
    def apart(self, stages: Iterable[Stage] = ()) -> Iterator[None]:
        """For stages that may run often or not at all: nothing after them may rely on what they work out."""
        self.forget(_bound(stages))
        known = dict(self._known)
        yield
        self._known = known


class _Encoder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.names: dict[str, int] = {}
        self.slots = 0
        self.functions = {source: number for number, source in enumerate(["", *plan.sources])}
        self.sizes = _Sizes()  # of the current entry

    def encode(self) -> bytes:
        weights = _listed(self.plan.weights, self.weight)
        caches = _listed(self.plan.caches, _kept)
        entries = _listed(self.plan.entries, self.entry)
        blobs = [*self.plan.constants, self.plan.text, *(name.encode() for name in self.names)]
        padded = (_pack([len(blob)]) + blob + bytes(-len(blob) % 8) for blob in blobs)
        words = [len(self.plan.constants), *weights, *caches, self.slots, len(self.functions) - 1, *entries]
        return b"".join([MAGIC, _pack([VERSION, len(blobs)]), *padded, _pack(words)])

    def name(self, text: str) -> int:
        return self.names.setdefault(text, len(self.plan.constants) + 1 + len(self.names))

    def weight(self, weight: Weight) -> Words:
        return [self.name(weight.name), self.name(weight.type), weight.packed, len(weight.shape), *weight.shape]

    def entry(self, entry: Entry) -> Words:
        sizes = self.sizes = _Sizes()
        ports = _listed(entry.inputs, self.port) + sizes.range()
        with sizes.apart():  # the outputs' sizes may have to wait for the end of the run
            ports += _listed(entry.outputs, self.port) + sizes.range()
        stages = _listed(entry.stages, self.stage)
        return [self.name(entry.name), *_listed(sizes.records, list), *ports, *stages]

    def view(self, view: Port | Operand) -> Words:
        return [self.name(view.type), len(view.shape), *map(self.sizes.index, view.shape)]

    def port(self, port: Port) -> Words:
        return [self.name(port.name), *self.view(port)]

    def stage(self, stage: Stage) -> Words:
        if isinstance(stage, Clusters):
            tasks = _listed(stage.tasks, self.task_beside_others)
            with self.sizes.apart():  # one thread has no use for them
                return [2, *tasks, *(self.sizes.index(x) for costs in stage.costs for x in costs), *self.sizes.range()]
        if not isinstance(stage, Repeat):
            return [0, *_listed(stage, self.task if len(stage) == 1 else self.task_beside_others)]
        head = [1, *map(self.sizes.index, (stage.trips, stage.counter, stage.proceed)), *self.sizes.range()]
        with self.sizes.apart([stage]):
            return head + _listed(stage.stages, self.stage)

    def task(self, task: Task) -> Words:
        return _listed(task, self.call)

    def task_beside_others(self, task: Task) -> Words:
        with self.sizes.apart([(task,)]):
            return self.task(task)

    def call(self, call: Call) -> Words:
        words = [self.name(call.kernel), self.name(call.label or call.kernel), self.name(call.advice or "")]
        words += self.functions[call.source], call.stands_for
        words += len(call.inputs) + len(call.outputs), len(call.outputs)
        words += _listed(call.inputs, self.operand)[1:]
        parameters = _listed(call.parameters, self.parameter)
        before = self.sizes.range() if call.binds else None
        self.sizes.forget(call.binds)
        words += _listed(call.outputs, self.operand)[1:] + parameters
        binds = [len(call.binds), *map(self.sizes.index, call.binds)]
        return words + (before or self.sizes.range()) + binds + self.sizes.range()

    def operand(self, operand: Operand | None) -> Words:
        if operand is None:
            return [_ABSENT]
        if operand.space is Space.SLOT:
            self.slots = max(self.slots, operand.index + 1)
        return [operand.space, operand.index, *self.view(operand)]

    def parameter(self, value: "Size | float") -> Words:
        if isinstance(value, float):
            return [1, *struct.unpack("<q", struct.pack("<d", value))]
        return [0, self.sizes.index(value)]
