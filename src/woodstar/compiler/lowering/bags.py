"""The one call for many embedding lookups."""

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.codegen.pooling import WIDEST, drain_source
from woodstar.compiler.ir.bags import Bags
from woodstar.compiler.ir.core import viewed
from woodstar.compiler.ir.types import shape_of, tensor_type
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import lower_op
from woodstar.runtime.plan import Call, Operand


@lower_op.register
def _bags(op: Bags, buffers: Buffers) -> Call:
    """Each bag brings its own advice, since the call's would name every input."""
    forms, advice = [], bytearray()
    inputs: list[Operand] = []
    for bag in op.bags:
        spans: list[int] = []
        for suspects in [bag.ids], [bag.groups], [bag.ids, bag.groups, bag.weights]:
            text = buffers.blame.about(x for x in suspects if x is not None).encode(errors="replace")
            spans += len(advice), len(text)
            advice += text
        forms.append([*bag.form, *spans])
        inputs += (buffers.table(table, shape_of(table)) for table in bag.tables)
        inputs += map(buffers.view, bag.operands[len(bag.tables) :])
    described = buffers.constant(np.array(forms, np.int32)), buffers.constant(np.frombuffer(advice, np.uint8))
    return Call("bags", (*described, *inputs), (buffers.view(op.result),), advice="", source=_source(op, buffers))


def _source(op: Bags, buffers: Buffers) -> str:
    rows = {(_stored_as(bag.tables[0]), bag.width) for bag in op.bags if bag.ids is not None}
    fixed = {(element, width) for element, width in rows if isinstance(width, int) and 0 < width <= WIDEST}
    return drain_source(fixed) if buffers.strategy.generates and fixed and fixed == rows else ""


def _stored_as(table: SSAValue) -> str:
    return tensor_type(viewed(table)).element
