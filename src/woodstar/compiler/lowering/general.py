"""The calls for the ops on general tensors. Each kernel's operands are in a comment beside its code."""

import struct

import numpy as np
from xdsl.ir import SSAValue

from woodstar.compiler.ir.attend import STEPS, Attend
from woodstar.compiler.ir.checks import Check, NameSize, ReadSize, Require, Sizes
from woodstar.compiler.ir.core import Gather, Map, Reduce, Weight, viewed
from woodstar.compiler.ir.dots import MatMul
from woodstar.compiler.ir.linear import ACTIVATIONS, LAYOUTS, Linear, product_shape
from woodstar.compiler.ir.ordering import Argsort, Scan, Search
from woodstar.compiler.ir.scalar import Formula, Number
from woodstar.compiler.ir.sizes import Shape, product
from woodstar.compiler.ir.sparse import FillEmptyRows, Nonzero, Partition, Scatter, Segment, Stitch, Unique
from woodstar.compiler.ir.types import Array, axis_of, element_of, shape_of
from woodstar.compiler.ir.views import Bitcast, Broadcast, Concat, Iota, Slice, Transpose
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import lower_op, plain_call, plan_parameters
from woodstar.compiler.lowering.limits import as_matrix
from woodstar.runtime.plan import DTYPES, FUNCTIONS, MAX_CALL_PARAMETERS, Call, Operand
from woodstar.runtime.selection import METHODS, choose

COMBINERS = ("sum", "prod", "min", "max", "set", "mean", "sqrtn")
_ELEMENTS = list(DTYPES)


def _around(value: SSAValue, axis: int) -> Shape:
    """[what comes before the axis, the axis, what comes after]"""
    shape, axis = shape_of(value), axis_of(value, axis)
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])


def _cube(buffers: Buffers, value: SSAValue, axis: int) -> Operand:
    return buffers.view(value, _around(value, axis))


def rows_of(buffers: Buffers, value: SSAValue) -> Operand:
    """A matrix with a row for each place on the first axis."""
    return buffers.view(value, _around(value, 0)[1:])


def _encode(formula: Formula) -> Array:
    """An instruction is a function, its operands' element, and three words that say what those are."""
    instructions, elements = [], formula.elements
    for step in formula.steps:
        if isinstance(step, tuple):
            name, operands = step
            element = elements[operands[-1]]
            if name.startswith("to_"):
                name, operands = "cast", (*operands, _ELEMENTS.index(name.removeprefix("to_")))
            words = (operands * 3)[:3]
        else:
            name, (element, value) = (
                "literal",
                (step.element, step.value) if isinstance(step, Number) else ("f32", step),
            )
            held = {"f32": "<f4x", "f64": "<d", "u64": "<Q"}.get(element, "<q")
            words = (*struct.unpack("<2i", struct.pack(held, value)), 0)
        instructions.append((FUNCTIONS.index(name), _ELEMENTS.index(element), *words))
    return np.array(instructions, np.int32)


@lower_op.register
def _map(op: Map, buffers: Buffers) -> Call:
    formula = op.formula
    inputs = buffers.constant(_encode(formula)), *map(buffers.view, op.operands)
    return Call("apply", inputs, (buffers.view(op.result),), label="map " + ",".join(dict.fromkeys(formula.functions)))


@lower_op.register
def _gather(op: Gather, buffers: Buffers) -> Call:
    table, ids = op.operands
    inputs = buffers.table(table, _around(table, op.axis)), buffers.view(ids)
    return Call("take", inputs, (_cube(buffers, op.result, op.axis),), (op.wrap,))


@lower_op.register
def _along_axis(op: Reduce | Scan, buffers: Buffers) -> Call:
    if op.kind in COMBINERS:
        kernel, parameter = op.name.removeprefix("ws."), COMBINERS.index(op.kind)
    else:
        kernel, parameter = "find_extreme", int(op.kind == "argmax")
    return Call(kernel, (_cube(buffers, op.operands[0], op.axis),), (_cube(buffers, op.result, op.axis),), (parameter,))


@lower_op.register
def _argsort(op: Argsort, buffers: Buffers) -> Call:
    shape = as_matrix(shape_of(op.result))
    return Call("argsort", (buffers.view(op.operands[0], shape),), (buffers.view(op.result, shape),), (op.descending,))


@lower_op.register
def _search(op: Search, buffers: Buffers) -> Call:
    ordered, values = op.operands
    shape = as_matrix(shape_of(values)) if len(shape_of(ordered)) > 1 else (1, product(shape_of(values)))
    inputs = buffers.view(ordered, as_matrix(shape_of(ordered))), buffers.view(values, shape)
    return Call("search", inputs, (buffers.view(op.result, shape),), (op.right,))


@lower_op.register
def _product(op: MatMul | Linear, buffers: Buffers) -> Call:
    a, b, *bias = op.operands
    layout, activation = (op.layout, op.activation) if isinstance(op, Linear) else ("plain", "")
    stack_axes = 0 if layout == "panels" else len(shape_of(b)) - 2

    def stacked(value: SSAValue) -> Operand:
        shape = shape_of(value)
        return buffers.view(value, (product(shape[:stack_axes]), product(shape[stack_axes:-1]), shape[-1]))

    inputs = stacked(a), buffers.view(b) if layout == "panels" else stacked(b)
    if element_of(a) != "f32":
        return Call("matmul", inputs, (stacked(op.result),))
    label = f"product {shape_of(a)[-1]}x{shape_of(op.result)[-1]}"
    added = buffers.view(bias[0]) if bias else None
    kind = "weight" if layout == "panels" or (layout == "plain" and isinstance(viewed(b).owner, Weight)) else layout
    shape = product_shape(kind, shape_of(a)[-1], shape_of(op.result)[-1], stack_axes > 0)
    buffers.strategy.products[shape] = None
    methods = map(METHODS.index, choose(shape, buffers.strategy.tuned))
    parameters = LAYOUTS.index(layout), ACTIVATIONS.index(activation), *methods
    return Call("product", (*inputs, added), (stacked(op.result),), parameters, label)


@lower_op.register
def _attend(op: Attend, buffers: Buffers) -> Call:
    views: list[Operand | None] = [*map(buffers.view, op.operands)]
    steps = (x for step, fill in zip(op.steps, op.fills.tolist(), strict=True) for x in (STEPS.index(step), fill))
    inputs = views if op.layout else [views[0], None, *views[1:]]
    return Call("attend", tuple(inputs), (buffers.view(op.result),), (LAYOUTS.index(op.layout or "plain"), *steps))


@lower_op.register
def _slice(op: Slice, buffers: Buffers) -> Call:
    x, out = (_cube(buffers, value, op.axis) for value in (op.operands[0], op.result))
    return Call("slice", (x,), (out,), plan_parameters(op.start, op.step))


@lower_op.register
def _transpose(op: Transpose, buffers: Buffers) -> Call:
    return plain_call("transpose", op, buffers, *op.axes)


@lower_op.register
def _concat(op: Concat, buffers: Buffers) -> Call:
    column_axes = len(shape_of(op.result)) - axis_of(op.result, op.axis)
    *pieces, out = (buffers.view(x, as_matrix(shape_of(x), column_axes)) for x in (*op.operands, op.result))
    return Call("concat", tuple(pieces), (out,))


@lower_op.register
def _bitcast(op: Bitcast, buffers: Buffers) -> Call:
    x, out = buffers.view(op.operands[0]), buffers.view(op.result)
    return Call("copy", (x,), (Operand(out.space, out.index, x.type, x.shape),))


@lower_op.register
def _by_name(op: Broadcast | Iota | Unique | Nonzero | ReadSize, buffers: Buffers) -> Call:
    return plain_call(op.name.removeprefix("ws."), op, buffers)


@lower_op.register
def _scatter(op: Scatter, buffers: Buffers) -> Call:
    base, ids, updates = op.operands
    inputs = rows_of(buffers, base), buffers.view(ids), rows_of(buffers, updates)
    return Call("scatter", inputs, (rows_of(buffers, op.result),), (COMBINERS.index(op.kind),))


@lower_op.register
def _segment(op: Segment, buffers: Buffers) -> Call:
    data, ids, empty = op.operands
    inputs = rows_of(buffers, data), buffers.view(ids), buffers.view(empty)
    return Call("segment", inputs, (rows_of(buffers, op.result),), (COMBINERS.index(op.kind),))


@lower_op.register
def _fill_empty_rows(op: FillEmptyRows, buffers: Buffers) -> Call:
    return plain_call("fill_empty_rows", op, buffers, op.rows)


@lower_op.register
def _partition(op: Partition, buffers: Buffers) -> list[Call]:
    inputs = rows_of(buffers, op.operands[0]), buffers.view(op.operands[1])
    return [
        Call("partition", inputs, (rows_of(buffers, result),), (part, len(op.binds)), binds=(name,))
        for part, (result, name) in enumerate(zip(op.results, op.binds, strict=True))
    ]


@lower_op.register
def _stitch(op: Stitch, buffers: Buffers) -> Call:
    ids, data = op.operands
    return Call("stitch", (buffers.view(ids), rows_of(buffers, data)), (rows_of(buffers, op.result),), binds=op.binds)


@lower_op.register
def _sizes(op: Sizes, buffers: Buffers) -> list[Call]:
    values, most = op.values, MAX_CALL_PARAMETERS - 1
    return [
        plain_call("sizes", op, buffers, first, *values[first : first + most]) for first in range(0, len(values), most)
    ]


@lower_op.register
def _name_size(op: NameSize, buffers: Buffers) -> Call:
    return plain_call("bind", op, buffers, op.value)


def _message(buffers: Buffers, text: str) -> Operand:
    return buffers.constant(np.frombuffer(text.encode(errors="replace"), np.uint8))


@lower_op.register
def _check(op: Check, buffers: Buffers) -> Call:
    return Call("check", (_message(buffers, op.message), *map(buffers.view, op.operands), None)[:3], ())


@lower_op.register
def _require(op: Require, buffers: Buffers) -> Call:
    parameters = plan_parameters(op.zero, *op.shown)[:MAX_CALL_PARAMETERS]
    return Call("require", (_message(buffers, op.message),), (), parameters)
