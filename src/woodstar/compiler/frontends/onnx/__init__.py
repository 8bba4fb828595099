"""Imports an ONNX model."""

from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto

from woodstar.compiler.builder import STRING, EntryBuilder, Size, Tensor
from woodstar.compiler.frontends.imported import Imported
from woodstar.compiler.frontends.onnx import (  # noqa: F401 (each adds its entries to the table)
    control,
    elementwise,
    indexing,
    layers,
    lookups,
    quantized,
    recurrent,
    reductions,
    sequences,
    shapes,
    strings,
    traditional,
    windows,
)
from woodstar.compiler.frontends.onnx.graph import Frame, Walker, opsets_of
from woodstar.compiler.frontends.onnx.table import DEFINED_BY_ONNX, OPS
from woodstar.compiler.frontends.onnx.tensors import PAYLOADS, MissingData, Tensors, dtype_of
from woodstar.compiler.frontends.problems import Problems, Unsupported
from woodstar.compiler.frontends.user_ops import UserOps
from woodstar.errors import WoodstarError
from woodstar.formats.protobuf_wire import read_message
from woodstar.formats.signature import DEFAULT_SIGNATURE, Signature, TensorSpec
from woodstar.formats.source_file import damaged

__all__ = ["import_onnx", "supported_ops"]


def supported_ops() -> list[str]:
    return sorted([*OPS, *DEFINED_BY_ONNX])


def import_onnx(path: Path, ops: UserOps) -> Imported:
    try:
        return _import(path, ops)
    except MissingData as error:
        raise WoodstarError(str(error)) from None


def _import(path: Path, ops: UserOps) -> Imported:
    model = read_message(path, ModelProto, payloads=PAYLOADS, kind="ONNX")
    graph = model.graph
    if not graph.output:
        raise damaged(path, "it has no graph with outputs")
    builder, problems = EntryBuilder(DEFAULT_SIGNATURE), Problems(path)
    tensors = Tensors(path, builder)

    # Older exporters list every weight as an input too.
    weights = {proto.name for proto in graph.initializer}
    inputs: list[TensorSpec] = []
    values: dict[str, Tensor | None] = {port.name: None for port in graph.input if port.name not in weights}
    names: dict[Size, str] = {}
    for port in graph.input:
        if port.name not in weights:
            with problems.at("Input", port.name):
                spec = _input_spec(port)
                values[port.name] = x = builder.input(port.name, dtype_of(port.type.tensor_type.elem_type), spec.shape)
                names |= {size: name for size, name in zip(x.shape, spec.shape, strict=True) if isinstance(name, str)}
                inputs.append(spec)

    results: dict[str, Tensor] = {}
    outputs: dict[str, TensorSpec] = {}
    with problems.at("Graph", graph.name):
        made = Walker(builder, model, tensors, ops, problems).graph(graph, Frame(values, opsets_of(model)))
        for port, result in zip(graph.output, made, strict=True):
            if result is not None:
                with problems.at("Output", port.name):
                    outputs[port.name], results[port.name] = _output_spec(port, result, names), result
    problems.check()
    signature = Signature(DEFAULT_SIGNATURE, tuple(inputs), tuple(outputs.values()))
    return Imported([builder.finish(results)], {DEFAULT_SIGNATURE: signature}, tensors.weights, tuple(tensors.files))


def _input_spec(port: ValueInfoProto) -> TensorSpec:
    if not port.type.HasField("tensor_type"):
        raise Unsupported("only tensors can be inputs")
    declared = port.type.tensor_type
    if not declared.HasField("shape"):
        raise Unsupported("the model does not say how many dimensions it has")
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param.strip("?") or None
        for size in declared.shape.dim
    )
    return TensorSpec(port.name, _type_name(declared.elem_type, dtype_of(declared.elem_type).name), shape)


def _output_spec(port: ValueInfoProto, result: object, names: dict[Size, str]) -> TensorSpec:
    if not isinstance(result, Tensor):
        raise Unsupported("only tensors can be outputs")
    shape = tuple(size if isinstance(size, int) else names.get(size) for size in result.shape)
    return TensorSpec(port.name, _type_name(port.type.tensor_type.elem_type, result.dtype.name), shape)


def _type_name(declared: int, computed: str) -> str:
    """What the caller gives or gets. NumPy has no bfloat16, so that stays float32."""
    if declared == TensorProto.FLOAT16 and computed == "float32":
        return "float16"
    return "string" if computed == STRING.name else computed
