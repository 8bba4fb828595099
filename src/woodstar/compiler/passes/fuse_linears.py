"""Three passes over f32 matrix products, which each take in something more: scales, then a bias and an activation,
then a layout. What they compute from weights is left to `prepare`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Map, Reshape, nested_ops
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.linear import ACTIVATIONS, Linear, product_shape
from woodstar.compiler.ir.op import Op, producer
from woodstar.compiler.ir.sizes import Size, product
from woodstar.compiler.ir.types import TensorType, element_of, shape_of
from woodstar.compiler.ir.views import Broadcast, Concat, Transpose
from woodstar.compiler.passes.editing import Editor, Operand, single_step, sole_user
from woodstar.compiler.passes.fixed import fixed_values
from woodstar.runtime.plan import PANEL_COLUMNS
from woodstar.runtime.selection import Choices, choose


@dataclass(frozen=True)
class Parts:
    a: SSAValue
    b: SSAValue
    bias: SSAValue | None = None
    activation: str = ""

    def make(self, edit: Editor) -> SSAValue:
        """It reads a transposed matrix where that lies."""
        b, layout, turned = self.b, "plain", producer(self.b, Transpose)
        rank = len(shape_of(b))
        if turned and turned.axes == (*range(rank - 2), rank - 1, rank - 2):
            b, layout = turned.operands[0], "transposed"
        return edit.add(Linear(self.a, b, *filter(None, [self.bias]), layout=layout, activation=self.activation))


def products(entry: Entry, fixed: set[SSAValue]) -> Iterator[tuple[Op, Parts]]:
    """Each is read only when its turn comes, as its operands may have been replaced by then."""
    for op in list(nested_ops(entry.block)):
        if isinstance(op, MatMul) and element_of(op.result) == "f32":
            yield op, Parts(op.operands[0], op.operands[1])
        elif isinstance(op, Linear) and op.layout != "panels":
            a, b, *bias = op.operands
            if op.layout == "transposed":
                rank = len(shape_of(b))
                b = Editor(op).add(Transpose(b, axes=(*range(rank - 2), rank - 1, rank - 2)))
                fixed.update([b] if op.operands[1] in fixed else [])
            yield op, Parts(a, b, bias[0] if bias else None, op.activation)


def _steps_after(value: SSAValue, fixed: set[SSAValue]) -> Iterator[tuple[Op, str, Operand]]:
    """The maps that follow one another alone, each with one operand that is fixed and the same for all rows."""
    columns = shape_of(value)[-1]
    while (user := sole_user(value)) and user.results:
        if not (isinstance(user, Reshape) and not user.checked and shape_of(user.result)[-1:] == (columns,)):
            if not isinstance(user, Map) or user.result.type != value.type or not (step := single_step(user)):
                return
            function, operands = step
            if function in ACTIVATIONS:
                yield user, function, value
                return
            if (
                len(operands) != 2
                or operands.count(value) != 1
                or (function in ("sub", "div") and operands[0] is not value)
            ):
                return
            other = operands[operands[0] is value]
            if isinstance(other, SSAValue) and (other not in fixed or product(shape_of(other)[:-1]) != 1):
                return
            yield user, function, other
        value = user.result


def per_column(edit: Editor, x: Operand, columns: Size) -> SSAValue:
    x = x if isinstance(x, SSAValue) else edit.add(Constant(value=np.array([x], np.float32)))
    x = edit.reshape(x, (product(shape_of(x)),))
    return x if shape_of(x) == (columns,) else edit.add(Broadcast(x, types=[TensorType.of((columns,))]))


def _absorb(op: Op, parts: Parts, steps: list[tuple[Op, str, Operand]]) -> None:
    last = steps[-1][0] if steps else op
    edit = Editor(last)
    for _, function, other in steps:
        if function == "max" or function in ACTIVATIONS:
            parts = replace(parts, activation="relu" if function == "max" else function)
            continue
        row = per_column(edit, other, shape_of(op.result)[-1])
        if function in ("mul", "div"):
            parts = replace(parts, b=edit.map(function, parts.b, row))
        if parts.bias is not None:
            parts = replace(parts, bias=edit.map(function, parts.bias, row))
        elif function in ("add", "sub"):
            parts = replace(parts, bias=row if function == "add" else edit.map("neg", row))
    last.result.replace_all_uses_with(edit.reshape(parts.make(edit), shape_of(last.result)))


def fold_batch_norms(entry: Entry) -> None:
    """A scale of each column after a product with a weight, as of a batch norm, goes into the weight."""
    fixed = fixed_values(entry)
    for op, parts in products(entry, fixed):
        if parts.b in fixed and not parts.activation:
            steps = list(
                takewhile(lambda step: step[1] in ("add", "sub", "mul", "div"), _steps_after(op.result, fixed))
            )
            if any(function in ("mul", "div") for _, function, _ in steps):
                _absorb(op, parts, steps)


def fuse_biases(entry: Entry) -> None:
    """A product applies its bias and an activation to its fresh sums, and reads a transposed matrix in place."""
    fixed = fixed_values(entry)
    for op, parts in products(entry, fixed):
        steps = []
        for step in (
            _steps_after(op.result, fixed) if isinstance(shape_of(op.result)[-1], int) and not parts.activation else ()
        ):
            is_relu = step[1:] == ("max", 0.0)
            if is_relu or step[1] in ("add", "sub", *ACTIVATIONS):
                steps.append(step)
            if step[1] not in ("add", "sub"):
                break
        _absorb(op, parts, steps)


def pack_weights(entry: Entry, tuned: Choices | None = None) -> None:
    """A weight is cut into the panels that the kernel reads as single streams."""
    fixed = fixed_values(entry)
    for op, parts in products(entry, fixed):
        depth, columns, *more = shape_of(parts.b)
        if parts.b not in fixed or more or columns == 1:
            continue
        assert isinstance(depth, int) and isinstance(columns, int)
        edit, b, lacking = Editor(op), parts.b, -columns % PANEL_COLUMNS
        if "blas" in choose(product_shape("weight", depth, columns), tuned):
            plain = Linear(parts.a, b, *filter(None, [parts.bias]), activation=parts.activation)
            op.result.replace_all_uses_with(edit.add(plain))
            continue
        if lacking:
            b = edit.add(Concat(b, edit.add(Constant(value=np.zeros((depth, lacking), np.float32))), axis=1))
        b = edit.reshape(b, (depth, (columns + lacking) // PANEL_COLUMNS, PANEL_COLUMNS))
        operands = parts.a, edit.add(Transpose(b, axes=(1, 0, 2))), *filter(None, [parts.bias])
        packed = Linear(*operands, layout="panels", columns=columns, activation=parts.activation)
        op.result.replace_all_uses_with(edit.add(packed))
