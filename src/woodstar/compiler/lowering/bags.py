"""The one call for many embedding lookups."""

import numpy as np

from woodstar.compiler.ir.bags import Bags
from woodstar.compiler.ir.types import shape_of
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
        for suspect in bag.ids, bag.groups:
            text = buffers.blame.about([] if suspect is None else [suspect]).encode(errors="replace")
            spans += len(advice), len(text)
            advice += text
        forms.append([*bag.form, *spans])
        inputs += (buffers.table(table, shape_of(table)) for table in bag.tables)
        inputs += map(buffers.view, bag.operands[len(bag.tables) :])
    described = buffers.constant(np.array(forms, np.int32)), buffers.constant(np.frombuffer(advice, np.uint8))
    return Call("bags", (*described, *inputs), (buffers.view(op.result),), advice="")
