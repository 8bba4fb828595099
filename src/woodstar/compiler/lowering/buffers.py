"""Where each value's bytes live: in an input or output, a weight, a constant, or a slot that is reused."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, reduce
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from woodstar.compiler.costs import typical
from woodstar.compiler.ir.core import Constant, Entry, Reshape, Scope, Weight, viewed
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.sizes import Applied, Shape, Size, product, resolve
from woodstar.compiler.ir.types import ELEMENTS, Array, shape_of, tensor_type
from woodstar.compiler.lowering.blame import Blame
from woodstar.compiler.lowering.limits import LoweringError
from woodstar.compiler.lowering.strategy import Strategy
from woodstar.runtime import plan
from woodstar.runtime.plan import Operand, Space

T = TypeVar("T")


@lru_cache(1 << 12)
def plan_size(size: Size) -> plan.Size:
    if isinstance(size, int):
        return size
    terms: list[plan.Size] = []
    for symbols, factor in size.terms:
        factors: list[plan.Size] = [*map(_plan_atom, symbols)]
        if factor != 1 or not symbols:
            factors.insert(0, factor)
        terms.append(reduce(lambda a, b: ("*", a, b), factors))
    return reduce(lambda a, b: ("+", a, b), terms)


def _plan_atom(atom: str) -> plan.Size:
    if not isinstance(atom, Applied):
        return atom
    operator: Any = "//" if atom.function == "div" else atom.function
    return reduce(lambda a, b: (operator, a, b), map(plan_size, atom.operands))


def plan_shape(shape: Shape) -> tuple[plan.Size, ...]:
    return tuple(map(plan_size, shape))


def _number(table: dict[T, int], item: T) -> int:
    return table.setdefault(item, len(table))


class Tables:
    """What a plan's entries share, each numbered in order of first use."""

    def __init__(self) -> None:
        self.weights: dict[plan.Weight, int] = {}
        self.constants: dict[bytes, int] = {}
        self.caches: list[plan.Kept] = []
        self.text = bytearray()
        self._offsets: dict[bytes, int] = {}

    def constant(self, array: Array) -> int:
        if array.dtype == object:
            for string in array.flat:
                if string not in self._offsets:
                    self._offsets[string] = len(self.text)
                    self.text += string
            array = np.array([(self._offsets[string], len(string)) for string in array.flat], np.uint32)
        return _number(self.constants, array.tobytes())


class Slots:
    """A slot only ever grows, so it is shared only by values of about one size.

    Otherwise small values would occupy the large slots, and the large values would in time enlarge all the rest.
    """

    def __init__(self) -> None:
        self._capacities: list[int] = []
        self._free: list[int] = []
        self._own: set[int] | None = None  # those that a task beside others has taken
        self._held: list[int] = []

    def take(self, size: Size) -> int:
        slot = self._choose(max(typical(size), 1))
        if self._own is not None:
            self._own.add(slot)
        return slot

    def _choose(self, wanted: int) -> int:
        # Among equals, the one freed last is the likeliest to be in the CPU's cache.
        near = [slot for slot in reversed(self._free) if wanted / 2 <= self._capacities[slot] <= wanted * 2]
        if not near:
            self._capacities.append(wanted)
            return len(self._capacities) - 1
        slot = min(near, key=lambda slot: (self._capacities[slot] < wanted, abs(self._capacities[slot] - wanted)))
        self._free.remove(slot)
        self._capacities[slot] = max(self._capacities[slot], wanted)
        return slot

    def release(self, slot: int) -> None:
        (self._free if self._own is None or slot in self._own else self._held).append(slot)

    @contextmanager
    def task_beside_others(self) -> Iterator[None]:
        """It reuses only slots that it has taken itself, and no other task gets one that it has used."""
        self._own = own = set[int]()
        yield
        self._held += (slot for slot in self._free if slot in own)
        self._free, self._own = [slot for slot in self._free if slot not in own], None

    def end_stage(self) -> None:
        self._free += self._held
        self._held.clear()


def _last_readers(block: Block, strategy: Strategy, found: dict[SSAValue, Operation]) -> list[SSAValue]:
    """Fills in the op of its own block that each value must outlast. Returns what the block reads of others."""
    last: dict[SSAValue, Operation] = {}
    for op in strategy.order(block):
        if not isinstance(op, Reshape):
            last.update((viewed(x), op) for x in (*op.operands, *op.results))
        for inner in op.blocks if isinstance(op, Scope) else ():
            last.update((x, op) for x in _last_readers(inner, strategy, found))
    found.update((x, op) for x, op in last.items() if x.owner.parent is block)
    return [x for x in last if x.owner.parent is not block]


class Buffers:
    """Makes the operands of one entry's calls. Ask for them op by op, with `finish` after each."""

    def __init__(self, entry: Entry, tables: Tables, strategy: Strategy) -> None:
        self._tables, self.strategy = tables, strategy
        self.blame = Blame(entry)
        self.slots = Slots()
        self._places: dict[SSAValue, tuple[Space, int]] = {
            argument: (Space.INPUT, index) for index, argument in enumerate(entry.block.args[: len(entry.inputs)])
        }
        for index, value in enumerate(entry.returned[: len(entry.outputs)]):
            if not isinstance(viewed(value).owner, Weight | Constant):
                self._places.setdefault(viewed(value), (Space.OUTPUT, index))
        readers: dict[SSAValue, Operation] = {}
        _last_readers(entry.block, strategy, readers)
        self._last_read: dict[Operation, list[SSAValue]] = defaultdict(list)
        for value, op in readers.items():
            self._last_read[op].append(value)
        self._borrowed: list[int] = []
        self._symbols = 0
        self._caches: dict[SSAValue, int] = {}

    def view(self, value: SSAValue, shape: Shape | None = None) -> Operand:
        """The value's plain elements. A result gets its slot when it is first asked for."""
        storage, element = viewed(value), tensor_type(value).computed_element
        if storage in self._places:
            place = self._places[storage]
        elif weight := producer(storage, Weight):
            place = Space.WEIGHT, self._weight(weight, element)
        elif constant := producer(storage, Constant):
            place = self._places[storage] = Space.CONSTANT, self._tables.constant(constant.value)
        else:
            place = self._places[storage] = Space.SLOT, self.slots.take(product(shape_of(storage)))
        return Operand(*place, element, plan_shape(shape_of(value) if shape is None else shape))

    def table(self, value: SSAValue, shape: Shape) -> Operand:
        """A view for a kernel that reads rows as they are stored, so that a weight can stay in the model's file."""
        weight = producer(viewed(value), Weight)
        if weight is None:
            return self.view(value, shape)
        element = tensor_type(weight.result).element
        return Operand(Space.WEIGHT, self._weight(weight, element, by_row=True), element, plan_shape(shape))

    def constant(self, array: Array) -> Operand:
        return Operand(Space.CONSTANT, self._tables.constant(array), ELEMENTS[array.dtype], array.shape)

    def temporary(self, like: SSAValue) -> Operand:
        """A slot that is free again after the next `finish`."""
        self._borrowed.append(self.slots.take(product(shape_of(like))))
        return Operand(Space.SLOT, self._borrowed[-1], tensor_type(like).computed_element, plan_shape(shape_of(like)))

    def share(self, value: SSAValue, holder: SSAValue) -> None:
        """Give a block's argument the buffer of another value."""
        operand = self.view(holder)
        self._places[value] = operand.space, operand.index

    def new_symbol(self) -> str:
        self._symbols += 1
        return f"#{self._symbols}"

    def packed(self, value: SSAValue) -> Operand:
        weight = producer(value, Weight)
        if weight is None:
            raise LoweringError(f"a dot's matrix must be a weight, but this {value.type} is computed")
        type = tensor_type(value)
        return Operand(
            Space.WEIGHT, self._weight(weight, type.element, packed=True), type.element, plan_shape(type.shape)
        )

    def program(self, code: bytes, instructions: int) -> Operand:
        return Operand(Space.CONSTANT, _number(self._tables.constants, code), "i32", (instructions, 3))

    def new_cache(self, before: SSAValue, after: SSAValue, kept: plan.Cache | plan.State) -> int:
        """The kernel appends in place, so the state before it must be an argument that nothing else reads."""
        if isinstance(before.owner, Operation) or not before.has_one_use():
            raise LoweringError("each layer needs a cache of its own")
        self._caches[after] = len(self._tables.caches)
        self._tables.caches.append(kept)
        return self._caches[after]

    def cache(self, value: SSAValue) -> int:
        if value not in self._caches:
            raise LoweringError("a cache is read only after its layer has appended to it")
        return self._caches[value]

    def limit_short_sequences(self, length: int) -> None:
        if any(isinstance(kept, plan.ShortLimit) for kept in self._tables.caches):
            raise LoweringError("a plan has only one limit of short sequences")
        self._tables.caches.append(plan.ShortLimit(length))

    def finish(self, op: Operation) -> None:
        """Free what no later call reads. Only now, so that no call writes to a slot that it reads."""
        places = (self._places.get(value) for value in self._last_read.pop(op, ()))
        for slot in *(place[1] for place in places if place and place[0] is Space.SLOT), *self._borrowed:
            self.slots.release(slot)
        self._borrowed.clear()

    def _weight(self, weight: Weight, type: str, *, packed: bool = False, by_row: bool = False) -> int:
        shape = tuple(resolve(size, {}) for size in shape_of(weight.result))
        return _number(self._tables.weights, plan.Weight(weight.tensor, type, shape, packed, by_row))
