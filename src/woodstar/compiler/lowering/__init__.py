"""Turns IR into a plan: a call for each op that computes, in the IR's order, and a stage for each call."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Reshape, Weight, entries
from woodstar.compiler.ir.types import tensor_type
from woodstar.compiler.lowering.buffers import Buffers, Tables, plan_shape
from woodstar.compiler.lowering.calls import lower_op
from woodstar.runtime import plan


def lower(module: ModuleOp) -> plan.Plan:
    tables = Tables()
    lowered = tuple(_lower_entry(entry, tables) for entry in entries(module))
    return plan.Plan(lowered, tuple(tables.weights), tuple(tables.constants), tuple(tables.caches))


def _lower_entry(entry: Entry, tables: Tables) -> plan.Entry:
    buffers = Buffers(entry, tables)
    stages: list[plan.Stage] = []
    for op in entry.ops:
        if not isinstance(op, Weight | Constant | Reshape):
            stages.append(((lower_op(op, buffers),),))
            buffers.finish(op)
    inputs, outputs = _ports(entry.inputs, entry.block.args), _ports(entry.outputs, entry.returned)
    return plan.Entry(entry.sym_name, inputs, outputs, tuple(stages))


def _ports(names: Sequence[str], values: Sequence[SSAValue]) -> tuple[plan.Port, ...]:
    """The state that follows the named tensors has no ports: the executor keeps it."""
    types = map(tensor_type, values[: len(names)])
    return tuple(plan.Port(name, x.element, plan_shape(x.shape)) for name, x in zip(names, types, strict=True))
