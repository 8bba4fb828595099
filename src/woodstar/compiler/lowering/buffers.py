"""Where each value's bytes live: in an input or output, a weight, a constant, or a slot that is reused."""

from collections import defaultdict
from functools import reduce
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Reshape, Weight
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.sizes import Shape, Size, product, resolve
from woodstar.compiler.ir.types import CacheType, TensorType, shape_of, tensor_type
from woodstar.compiler.lowering.limits import LoweringError
from woodstar.runtime import plan
from woodstar.runtime.plan import Operand, Space

T = TypeVar("T")


def plan_size(size: Size) -> plan.Size:
    if isinstance(size, int):
        return size
    terms: list[plan.Size] = []
    for symbols, factor in size.terms:
        factors: list[plan.Size] = [*symbols] if factor == 1 and symbols else [factor, *symbols]
        terms.append(reduce(lambda a, b: ("*", a, b), factors))
    return reduce(lambda a, b: ("+", a, b), terms)


def plan_shape(shape: Shape) -> tuple[plan.Size, ...]:
    return tuple(map(plan_size, shape))


def _number(table: dict[T, int], item: T) -> int:
    return table.setdefault(item, len(table))


class Tables:
    """What a plan's entries share, each numbered in order of first use."""

    def __init__(self) -> None:
        self.weights: dict[plan.Weight, int] = {}
        self.constants: dict[bytes, int] = {}
        self.caches: list[plan.Cache] = []


class Slots:
    """A slot only ever grows, so it is shared only by values of about one size.

    Otherwise small values would occupy the large slots, and the large values would in time enlarge all the rest.
    """

    # Sizes are compared with every symbol at a typical value.
    _TYPICAL = 64

    def __init__(self) -> None:
        self._capacities: list[int] = []
        self._free: list[int] = []

    def take(self, size: Size) -> int:
        wanted = resolve(size, defaultdict(lambda: self._TYPICAL))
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
        self._free.append(slot)


def _storage(value: SSAValue) -> SSAValue:
    """A reshape is only another view of its operand's bytes."""
    while view := producer(value, Reshape):
        value = view.operands[0]
    return value


class Buffers:
    """Makes the operands of one entry's calls. Ask for them call by call, with `finish` after each."""

    def __init__(self, entry: Entry, tables: Tables) -> None:
        self._tables = tables
        self._slots = Slots()
        self._places: dict[SSAValue, tuple[Space, int]] = {
            argument: (Space.INPUT, index) for index, argument in enumerate(entry.block.args[: len(entry.inputs)])
        }
        for index, name in enumerate(entry.outputs):
            storage = _storage(entry.returned[index])
            if storage in self._places or isinstance(storage.owner, Weight | Constant):
                raise LoweringError(f"no call of its own computes the output {name}")
            self._places[storage] = Space.OUTPUT, index
        self._last_reader = {_storage(x): op for op in entry.ops if not isinstance(op, Reshape) for x in op.operands}

    def view(self, value: SSAValue, shape: Shape | None = None) -> Operand:
        """The value as plain f32 or i32. A result gets its slot when it is first asked for."""
        storage = _storage(value)
        if weight := producer(storage, Weight):
            place = Space.WEIGHT, self._weight(weight, packed=False)
        elif constant := producer(storage, Constant):
            place = Space.CONSTANT, _number(self._tables.constants, constant.value.tobytes())
        elif storage in self._places:
            place = self._places[storage]
        else:
            place = self._places[storage] = Space.SLOT, self._slots.take(product(shape_of(storage)))
        return Operand(*place, tensor_type(value).computed_element, plan_shape(shape or shape_of(value)))

    def packed(self, value: SSAValue) -> Operand:
        weight = producer(value, Weight)
        if weight is None:
            raise LoweringError(f"a dot's matrix must be a weight, but this {value.type} is computed")
        type = tensor_type(value)
        return Operand(Space.WEIGHT, self._weight(weight, packed=True), type.element, plan_shape(type.shape))

    def program(self, code: bytes, instructions: int) -> Operand:
        return Operand(Space.CONSTANT, _number(self._tables.constants, code), "i32", (instructions, 3))

    def cache(self, value: SSAValue) -> int:
        """The kernel appends in place, so the state before it must be an argument that nothing else reads."""
        if isinstance(value.owner, Operation) or not value.has_one_use():
            raise LoweringError("each attention needs a cache of its own")
        assert isinstance(value.type, CacheType)
        self._tables.caches.append(plan.Cache(*value.type.data))
        return len(self._tables.caches) - 1

    def finish(self, op: Operation) -> None:
        """Free what no later call reads. Only now, so that no call writes to a slot that it reads."""
        for storage in dict.fromkeys(
            _storage(x) for x in (*op.operands, *op.results) if isinstance(x.type, TensorType)
        ):
            match self._places.get(storage):
                case (Space.SLOT, slot) if self._last_reader.get(storage, op) is op:
                    self._slots.release(slot)

    def _weight(self, weight: Weight, *, packed: bool) -> int:
        type = tensor_type(weight.result)
        shape = tuple(resolve(size, {}) for size in type.shape)
        return _number(
            self._tables.weights, plan.Weight(weight.tensor, type.element if packed else "f32", shape, packed)
        )
