"""Turns IR into a plan: a call for each op that computes."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Entry, entries
from woodstar.compiler.ir.types import tensor_type
from woodstar.compiler.lowering import bags, encoding, strings  # noqa: F401 (they register their ops)
from woodstar.compiler.lowering.blocks import Blocks, as_stages, copy
from woodstar.compiler.lowering.buffers import Buffers, Tables, plan_shape
from woodstar.compiler.lowering.calls import lower_step_op
from woodstar.compiler.lowering.dispatch import lower_op
from woodstar.compiler.lowering.strategy import Strategy
from woodstar.runtime import plan


def lower(module: ModuleOp) -> plan.Plan:
    """For a language model."""
    return lower_entries(entries(module), Strategy(), are_steps=True)


def lower_entries(given: Iterable[Entry], strategy: Strategy, *, are_steps: bool = False) -> plan.Plan:
    tables = Tables()
    lowered = tuple(_lower_entry(entry, tables, strategy, are_steps) for entry in given)
    return plan.Plan(lowered, tuple(tables.weights), tuple(tables.constants), tuple(tables.caches), bytes(tables.text))


def _lower_entry(entry: Entry, tables: Tables, strategy: Strategy, is_step: bool) -> plan.Entry:
    buffers = Buffers(entry, tables, strategy)
    blocks = (
        Blocks(buffers, lower_step_op, lambda _: "") if is_step else Blocks(buffers, lower_op, buffers.blame.advice)
    )
    stages = as_stages(blocks.steps(entry.block))
    inputs, outputs = _ports(entry.inputs, entry.block.args), _ports(entry.outputs, entry.returned)
    # An output that is an input, a weight, a constant or another output has no call of its own yet.
    for index, (port, value) in enumerate(zip(outputs, entry.returned, strict=False)):
        stages += as_stages(copy(buffers.view(value), plan.Operand(plan.Space.OUTPUT, index, port.type, port.shape)))
    return plan.Entry(entry.sym_name, inputs, outputs, stages)


def _ports(names: Sequence[str], values: Sequence[SSAValue]) -> tuple[plan.Port, ...]:
    """The state that follows the named tensors has no ports: the executor keeps it."""
    types = map(tensor_type, values[: len(names)])
    return tuple(plan.Port(name, x.computed_element, plan_shape(x.shape)) for name, x in zip(names, types, strict=True))
