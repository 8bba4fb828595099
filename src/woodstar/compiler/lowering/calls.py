"""The kernel call for each op of a language model. `runtime.plan` has these kernels' contracts."""

from collections.abc import Iterable
from functools import singledispatch

from xdsl.ir import SSAValue

from woodstar.compiler.ir.composites import (
    Attention,
    Choose,
    GroupedTopK,
    IsLong,
    Recall,
    RmsNorm,
    Rope,
    Softmax,
    WeightedSum,
)
from woodstar.compiler.ir.core import Gather, Map, Reduce, TopK, Weight
from woodstar.compiler.ir.dots import DotOp
from woodstar.compiler.ir.op import Op, producer
from woodstar.compiler.ir.recurrences import Convolve, DeltaRule, Recurrence
from woodstar.compiler.ir.scalar import Formula, Number
from woodstar.compiler.ir.sizes import product, resolve
from woodstar.compiler.ir.types import CacheType, shape_of
from woodstar.compiler.lowering.buffers import Buffers
from woodstar.compiler.lowering.dispatch import Lowered, lower_op, plain_call
from woodstar.compiler.lowering.limits import LoweringError, as_matrix, dot_fits, map_column_axes, map_fits
from woodstar.runtime.plan import Cache, Call, Opcode, Operand, Pairs, State, encode_program


@singledispatch
def lower_step_op(op: Op, buffers: Buffers) -> Lowered:
    """A step's gathers read panels, and its maps and sums have the bits of those that are fused into a dot."""
    return lower_op(op, buffers)


def _weight_label(values: Iterable[SSAValue]) -> str:
    """blk.7.attn_q.weight and blk.7.attn_k.weight give attn_q+attn_k, the same in every layer."""
    names = (weight.tensor.split(".") for value in values if (weight := producer(value, Weight)))
    return "+".join(".".join(x for x in parts if x not in ("blk", "weight") and not x.isdigit()) for parts in names)


def _matrices(buffers: Buffers, values: Iterable[SSAValue], column_axes: int = 1) -> tuple[Operand, ...]:
    return tuple(buffers.view(value, as_matrix(shape_of(value), column_axes)) for value in values)


def _views(buffers: Buffers, values: Iterable[SSAValue]) -> tuple[Operand, ...]:
    return tuple(map(buffers.view, values))


def _program(buffers: Buffers, formula: Formula) -> Operand:
    instructions: list[tuple[Opcode, *tuple[float, ...]]] = []
    for step in formula.steps:
        if isinstance(step, Number):
            raise LoweringError("the map kernel computes in f32")
        if not isinstance(step, tuple):
            instructions.append((Opcode.CONSTANT, step))
        elif step[0] == "to_f32":  # The kernel converts as it loads.
            instructions.append((Opcode.MAX, *step[1] * 2))
        else:
            instructions.append((Opcode[step[0].upper()], *step[1]))
    return buffers.program(encode_program(instructions), len(instructions))


@lower_step_op.register
def _gather(op: Gather, buffers: Buffers) -> Call:
    table, ids = op.operands
    rows, *rest = shape_of(table)
    packed = producer(table, Weight) is not None and len(rest) == 1
    source = buffers.packed(table) if packed else buffers.view(table, (rows, product(rest)))
    label = f"gather {_weight_label([table])}".strip()
    return Call("gather", (source, buffers.view(ids)), _matrices(buffers, op.results, len(rest)), label=label)


@lower_step_op.register
def _map(op: Map, buffers: Buffers) -> Call:
    formula, shape = op.formula, shape_of(op.result)
    axes = map_column_axes(formula, shape)
    if axes is None or not map_fits(formula, shape):
        raise LoweringError(f"this map is too long, or broadcasts in a way that the kernel can't: {op}")
    inputs = _program(buffers, formula), *_matrices(buffers, op.operands, axes)
    label = "map " + ",".join(dict.fromkeys(name for name in formula.functions if name != "to_f32"))
    return Call("map", inputs, _matrices(buffers, op.results, axes), label=label)


@lower_step_op.register(Reduce)
@lower_op.register(Softmax | TopK)
def _along_rows(op: Op, buffers: Buffers) -> Call:
    kernel = op.kind if isinstance(op, Reduce) else op.name.removeprefix("ws.")
    return Call(kernel, _matrices(buffers, op.operands), _matrices(buffers, op.results), label=kernel)


@lower_op.register
def _rms_norm(op: RmsNorm, buffers: Buffers) -> Call:
    x, gain = op.operands
    inputs = *_matrices(buffers, [x]), buffers.view(gain)
    return Call("rms_norm", inputs, _matrices(buffers, op.results), (op.epsilon,), _weight_label([gain]) or "rms_norm")


@lower_op.register
def _weighted_sum(op: WeightedSum, buffers: Buffers) -> Call:
    return Call("weighted_sum", _views(buffers, op.operands), _views(buffers, op.results), label="weighted_sum")


@lower_op.register
def _rope(op: Rope, buffers: Buffers) -> Call:
    return Call("rope", _views(buffers, op.operands), _views(buffers, op.results), (Pairs[op.pairs.upper()],), "rope")


@lower_op.register
def _choose(op: Choose, buffers: Buffers) -> Call:
    table, chosen = op.operands
    inputs = buffers.view(table), buffers.view(chosen, (product(shape_of(chosen)),))
    return Call("gather", inputs, _matrices(buffers, op.results), label="choose")


@lower_op.register
def _grouped_top_k(op: GroupedTopK, buffers: Buffers) -> Call:
    return plain_call("grouped_top_k", op, buffers, op.groups, op.groups_used)


@lower_op.register
def _is_long(op: IsLong, buffers: Buffers) -> Call:
    buffers.limit_short_sequences(op.limit)
    return Call("is_long", (), _views(buffers, op.results))


@lower_op.register
def _attention(op: Attention, buffers: Buffers) -> Call:
    cache, _, q, k, v = op.operands[:5]
    assert isinstance(cache.type, CacheType)
    inputs = [*_views(buffers, (q, k, v)), *(_views(buffers, op.angles) or (None, None))]
    inputs += [*_views(buffers, op.sinks), None] if op.sinks else []
    pairs = Pairs[op.pairs.upper()] if op.angles else Pairs.NEIGHBOURS
    number = buffers.new_cache(cache, op.results[1], Cache(*cache.type.data))
    return Call("attention", tuple(inputs), (buffers.view(op.result),), (number, op.scale, pairs), "attention")


@lower_op.register
def _recall(op: Recall, buffers: Buffers) -> Call:
    cache, _, q, *places = op.operands
    inputs = buffers.view(q), *[None] * 5, *(_views(buffers, places) or (None,))
    parameters = buffers.cache(cache), op.scale, Pairs.NEIGHBOURS
    return Call("attention", inputs, (buffers.view(op.result),), parameters, "attention")


def _recurrence(kernel: str, op: Recurrence, buffers: Buffers, state: State, *parameters: int) -> Call:
    number = buffers.new_cache(op.operands[0], op.results[1], state)
    return Call(kernel, _views(buffers, op.operands[2:]), (buffers.view(op.result),), (number, *parameters))


@lower_op.register
def _convolve(op: Convolve, buffers: Buffers) -> Call:
    channels, taps = (resolve(size, {}) for size in shape_of(op.operands[3]))
    return _recurrence("convolve", op, buffers, State.of_convolution(channels, taps))


@lower_op.register
def _delta_rule(op: DeltaRule, buffers: Buffers) -> Call:
    heads, value_width = (resolve(size, {}) for size in shape_of(op.result)[1:])
    state = State.of_delta_rule(heads, op.key_width, value_width)
    return _recurrence("delta_rule", op, buffers, state, op.key_heads, op.key_width)


@lower_op.register
def _dot(op: DotOp, buffers: Buffers) -> Call:
    call = op.call
    if not dot_fits(call):
        raise LoweringError(f"this dot is more than one call can do: {op}")
    x, norm, chosen = call.input
    inputs = [
        *_matrices(buffers, [x]),
        buffers.view(norm.gain) if norm else None,
        None if chosen is None else buffers.view(chosen),
    ]
    parameters = [norm.epsilon if norm else 0.0]
    for output in call.outputs:
        inputs.append(_program(buffers, output) if output.steps else None)
        inputs += map(buffers.packed, output.matrices)
        inputs += _matrices(buffers, output.arguments)
        parameters += len(output.matrices), len(output.arguments)
    label = _weight_label(matrix for output in call.outputs for matrix in output.matrices)
    return Call("dot", tuple(inputs), _matrices(buffers, op.results), tuple(parameters), label)
