"""Make one op of a softmax and the stacked product that it weights, and of the product, scales and masks before it."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.attend import MOST_STEPS, Attend
from woodstar.compiler.ir.composites import Softmax
from woodstar.compiler.ir.core import Constant, Entry
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.op import producer
from woodstar.compiler.ir.sizes import product
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Transpose
from woodstar.compiler.passes.editing import Operand, step_of
from woodstar.compiler.passes.facts import uniform
from woodstar.compiler.passes.rewriting import Miss, Rewriting, Rules

RULES = Rules()


def fuse_attention(entry: Entry) -> list[str]:
    return Rewriting(RULES).run(entry)


class _Step(NamedTuple):
    kind: str
    operand: Operand
    fill: float = 0


def _unstacked(x: SSAValue) -> SSAValue:
    """What it is a broadcast of, if that only repeats whole matrices."""
    wide = producer(x, Broadcast)
    own = shape_of(wide.operands[0]) if wide else ()
    return wide.operands[0] if wide and len(own) == len(shape_of(x)) and own[-2:] == shape_of(x)[-2:] else x


def _scoring(x: Operand, like: SSAValue, depth: int = MOST_STEPS) -> tuple[MatMul, list[_Step]] | None:
    """The stacked product that these scores come from, and the steps since."""
    if (
        not isinstance(x, SSAValue)
        or x.type != like.type
        or not x.has_one_use()
        or x.owner.parent is not like.owner.parent
    ):
        return None
    if scored := producer(x, MatMul):
        return (scored, []) if len(shape_of(scored.operands[1])) > 2 else None
    ways: list[tuple[Operand, _Step]] = []
    match step_of(x) if depth else None:
        case "mul" | "add" as kind, [a, b]:
            ways = [(a, _Step(kind, b)), (b, _Step(kind, a))]
        case "div", [a, b]:
            ways = [(a, _Step("div", b))]
        case "select", [SSAValue() as mask, yes, no]:
            ways = [(yes, _Step("keep", mask, uniform(no))), (no, _Step("drop", mask, uniform(yes)))]
    for before, step in ways:
        if step.fill is not None and step.operand is not before and (found := _scoring(before, like, depth - 1)):
            return found[0], [*found[1], step]
    return None


@RULES.on(MatMul)
def _attend(op: MatMul, edit: Rewriting) -> SSAValue | None:
    weights, values = op.operands
    softmax = producer(_unstacked(weights), Softmax)
    if not softmax or len(shape_of(values)) < 3 or element_of(values) != "f32":
        return None
    if not softmax.result.has_one_use() or not weights.has_one_use() or softmax.parent is not op.parent:
        raise Miss("the softmax before it has other users")
    if len(shape_of(values)) == 3 or product(shape_of(_unstacked(values))[:-2]) == 1:
        values = _unstacked(values)
    operands, layout, steps = [softmax.operands[0]], "", list[_Step]()
    if found := _scoring(softmax.operands[0], weights):
        operands, layout, steps = list(found[0].operands), "plain", found[1]
        rank, turned = len(shape_of(weights)), producer(operands[1], Transpose)
        if turned and turned.axes == (*range(rank - 2), rank - 1, rank - 2):
            operands[1], layout = turned.operands[0], "transposed"
    others = [x if isinstance(x, SSAValue) else edit.add(Constant(value=np.array(x, np.float32))) for _, x, _ in steps]
    kinds, fills = tuple(step.kind for step in steps), np.array([step.fill for step in steps], np.float32)
    return edit.add(Attend(*operands, values, *others, types=[op.result.type], layout=layout, steps=kinds, fills=fills))
