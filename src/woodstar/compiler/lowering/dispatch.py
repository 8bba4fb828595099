"""The table from ops to kernel calls. The files beside this one each register a family of ops."""

from collections.abc import Sequence
from functools import singledispatch
from typing import TypeAlias

from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.lowering.buffers import Buffers, plan_size
from woodstar.compiler.lowering.limits import LoweringError
from woodstar.runtime import plan

Lowered: TypeAlias = plan.Call | Sequence[plan.Call]


@singledispatch
def lower_op(op: Op, buffers: Buffers) -> Lowered:
    raise LoweringError(f"no kernel runs {op.name}")


def plan_parameters(*parameters: Size | float) -> tuple["plan.Size | float", ...]:
    return tuple(x if isinstance(x, float) else plan_size(x) for x in parameters)


def plain_call(kernel: str, op: Op, buffers: Buffers, *parameters: Size | float) -> plan.Call:
    """A call that takes the op's operands and results as they are."""
    inputs, outputs = (tuple(map(buffers.view, values)) for values in (op.operands, op.results))
    return plan.Call(kernel, inputs, outputs, plan_parameters(*parameters), binds=op.binds)
