"""Small edits that several passes make."""

from typing import Any, TypeAlias

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Map, Reshape, viewed
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.scalar import Formula, Number
from woodstar.compiler.ir.sizes import Shape, product
from woodstar.compiler.ir.types import TensorType, element_of, shape_of

Operand: TypeAlias = SSAValue | float | Number


def used_only_by(value: SSAValue, user: Operation) -> bool:
    """And in the user's own block, since what moved into a loop would be computed again and again."""
    return value.owner.parent is user.parent and all(use.operation is user for use in value.uses)


def fuse(op: Operation, fused: Operation, *absorbed: Operation) -> None:
    """Put `fused` in the place of `op`, and erase the ops that only `op` used."""
    Rewriter.replace_op(op, fused)
    for old in dict.fromkeys(absorbed):
        Rewriter.erase_op(old)


def sole_user(value: SSAValue) -> Op | None:
    user = next((use.operation for use in value.uses), None)
    return user if isinstance(user, Op) and used_only_by(value, user) else None


def single_step(op: Map) -> tuple[str, list[Operand]] | None:
    """The function and its operands, if the map applies just one."""
    *literals, last = op.formula.steps
    if not isinstance(last, tuple) or any(isinstance(step, tuple) for step in literals):
        return None
    values: list[Operand] = [*op.operands, *(step for step in literals if not isinstance(step, tuple))]
    return last[0], [values[index] for index in last[1]]


def step_of(value: Operand | None) -> tuple[str, list[Operand]] | None:
    """`single_step` of the map that makes it."""
    return single_step(value.owner) if isinstance(value, SSAValue) and isinstance(value.owner, Map) else None


class Editor:
    """Makes new ops just before an old one. What they leave unused is for `remove_dead_code`."""

    def __init__(self, before: Operation) -> None:
        self.before = before

    def add(self, op: Op) -> SSAValue:
        return self.insert(op).result

    def insert(self, op: Op) -> Op:
        assert self.before.parent is not None
        self.before.parent.insert_op_before(op, self.before)
        return op

    def map(self, function: str, *operands: Operand) -> SSAValue:
        return self.add(Map.of(Formula.call(function, *operands)))

    def reshape(self, x: SSAValue, shape: Shape) -> SSAValue:
        """The numbers of elements must be known to be equal by the time that it runs."""
        x = x if shape_of(x) == shape else viewed(x)
        if shape_of(x) == shape:
            return x
        settings: dict[str, Any] = {} if product(shape_of(x)) == product(shape) else {"checked": 1}
        return self.add(Reshape(x, types=[TensorType.of(shape, element_of(x))], **settings))
