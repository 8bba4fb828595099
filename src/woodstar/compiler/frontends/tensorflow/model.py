"""What a SavedModel or a frozen graph says besides its nodes: its signatures, and how it is set up."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from woodstar.compiler.frontends.limits import TooLarge, require_nodes
from woodstar.compiler.frontends.tensorflow.graph import node_name
from woodstar.errors import WoodstarError
from woodstar.formats.protobuf_wire import read_message
from woodstar.formats.signature import DEFAULT_SIGNATURE, Bag, TensorSpec
from woodstar.formats.source_file import damaged
from woodstar.formats.tensor_bundle import Bundle
from woodstar.formats.tensorflow_schema import MESSAGES, PAYLOADS, type_name
from woodstar.formats.tensorflow_tensors import as_array, declared_shape, read_tensor

MAX_SIGNATURES = 1000  # each is imported by itself
INITIALIZERS = ("InitializeTable", "LookupTableImport")

_INIT_SIGNATURE = "__saved_model_init_op"
_NO_OUTPUTS = ("NoOp", "Assert", "PrintV2", "Const", "Placeholder", "Exit", "Merge", "Switch")


class _Tensor(NamedTuple):
    reference: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass
class Interface:
    """A signature, by the names of its tensors in the graph. `unranked` inputs have no true shape in their specs."""

    inputs: dict[str, tuple[str, TensorSpec]] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    bags: list[Bag] = field(default_factory=list)
    unranked: set[str] = field(default_factory=set)

    def add_input(self, name: str, tensor: _Tensor, default: Any = None) -> None:
        # Strings of unknown rank are nearly always a batch of serialized examples.
        shape = (None,) if tensor.shape is None and tensor.dtype == "string" else tensor.shape
        if shape is None:
            self.unranked.add(name)
        self.inputs[name] = tensor.reference.removesuffix(":0"), TensorSpec(name, tensor.dtype, shape or (), default)


@dataclass
class Model:
    """`setup` names the nodes that TensorFlow runs at load, in order. `assets` are file names by tensor."""

    path: Path
    graph: Any
    interfaces: dict[str, Interface]
    setup: list[str]
    folder: Path | None = None
    assets: dict[str, str] = field(default_factory=dict)
    op_definitions: dict[str, Any] = field(default_factory=dict)
    object_graph: bytes = b""

    @cached_property
    def variables(self) -> Bundle:
        if self.folder is None:
            raise WoodstarError("the graph is not frozen: it restores variables from a checkpoint")
        return Bundle(self.folder / "variables" / "variables")


def read_model(path: Path) -> Model:
    file = path / "saved_model.pb" if path.is_dir() else path
    if file.suffix == ".pbtxt" or (not file.exists() and file.with_suffix(".pbtxt").exists()):
        raise WoodstarError(f"{path} is in protobuf's text form. Export it again without as_text=True.")
    return _read_saved_model(file) if file.name == "saved_model.pb" else _read_frozen(file)


def _read_saved_model(path: Path) -> Model:
    graphs = read_message(path, MESSAGES["SavedModel"], payloads=PAYLOADS, kind="SavedModel").meta_graphs
    served = [graph for graph in graphs if "serve" in graph.meta_info_def.tags]
    if not served:
        raise WoodstarError(f"{path} has no graph with the tag 'serve'. Export the model for serving.")
    meta = min(served, key=lambda graph: len(graph.meta_info_def.tags))  # not one for a GPU or a TPU
    require_nodes(len(meta.graph_def.node))
    nodes = {node.name: node for node in meta.graph_def.node}
    names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model_"))
    if not names:
        raise WoodstarError(f"{path} has no signature. Export it again with signatures=, or with Keras's export().")
    if len(names) > MAX_SIGNATURES:
        raise TooLarge(f"it has over {MAX_SIGNATURES:,} signatures")
    interfaces = {name: _interface(path, meta.signature_def[name], nodes) for name in names}

    setup = [meta.saver_def.restore_op_name]
    if _INIT_SIGNATURE in meta.signature_def:
        setup += [output.name for output in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        for collection in "saved_model_main_op", "legacy_init_op":
            setup += meta.collection_def[collection].node_list.value
    try:
        listed = [item.value for item in meta.collection_def["saved_model_assets"].any_list.value]
        assets = [*meta.asset_file_def, *map(MESSAGES["Asset"].FromString, listed)]
    except DecodeError:
        raise damaged(path, "its list of assets can't be read") from None
    files = {asset.tensor_info.name.removesuffix(":0"): asset.filename for asset in assets}
    definitions = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}
    setup = [node_name(x) for x in setup if x]
    return Model(path, meta.graph_def, interfaces, setup, path.parent, files, definitions, meta.object_graph_def)


def _interface(path: Path, signature: Any, nodes: dict[str, Any]) -> Interface:
    interface = Interface()
    for name, info in sorted(signature.inputs.items()):
        parts = _parts(name, info)
        for part, tensor in parts.items():
            default = signature.defaults.get(part) or _placeholder_default(tensor.reference, nodes)
            interface.add_input(part, tensor, default and as_array(read_tensor(path, default)).tolist())
        if info.HasField("coo_sparse"):
            interface.bags.append(Bag(name, f"{name}/values", f"{name}/indices", f"{name}/dense_shape"))
        elif f"{name}/row_splits" in parts:
            interface.bags.append(Bag(name, f"{name}/values", splits=f"{name}/row_splits"))
    # TF2 flattens a sparse argument x into x, x_1 and x_2.
    kinds = {name: (spec.dtype, spec.shape) for name, (_, spec) in interface.inputs.items()}
    for name, kind in kinds.items():
        if kind == ("int64", (None, 2)) and kinds.get(f"{name}_2") == ("int64", (2,)) and f"{name}_1" in kinds:
            interface.bags.append(Bag(name, f"{name}_1", name, f"{name}_2"))
    for name, info in sorted(signature.outputs.items()):
        interface.outputs |= {part: tensor.reference for part, tensor in _parts(name, info).items()}
    return interface


def _parts(name: str, info: Any) -> dict[str, _Tensor]:
    """The dense tensors that make up one of a signature's inputs or outputs."""
    dtype, shape = type_name(info.dtype), declared_shape(info.tensor_shape)
    if info.HasField("coo_sparse"):
        sparse, rank, count = info.coo_sparse, len(shape) if shape else 2, f"{name}/count"
        return {
            f"{name}/indices": _Tensor(sparse.indices_tensor_name, "int64", (count, rank)),
            f"{name}/values": _Tensor(sparse.values_tensor_name, dtype, (count,)),
            f"{name}/dense_shape": _Tensor(sparse.dense_shape_tensor_name, "int64", (rank,)),
        }
    if not info.HasField("composite_tensor"):
        return {name: _Tensor(info.name, dtype, shape)}
    components = info.composite_tensor.components
    labels = ["values", "row_splits"] if len(components) == 2 else [str(i) for i in range(len(components))]
    nested = (_parts(f"{name}/{label}", part) for label, part in zip(labels, components, strict=True))
    return {part: tensor for parts in nested for part, tensor in parts.items()}


def _placeholder_default(reference: str, nodes: dict[str, Any]) -> Any:
    node = nodes.get(node_name(reference))
    given = nodes.get(node_name(node.input[0])) if node and node.op == "PlaceholderWithDefault" and node.input else None
    return given.attr["value"].tensor if given and given.op == "Const" else None


def _read_frozen(path: Path) -> Model:
    """With no signature, the placeholders are the inputs, and the nodes that nothing reads are the outputs."""
    graph = read_message(path, MESSAGES["Graph"], payloads=PAYLOADS, kind="frozen TensorFlow graph")
    require_nodes(len(graph.node))
    read = {node_name(reference) for node in graph.node for reference in node.input}
    interface = Interface()
    for node in graph.node:
        if node.op == "Placeholder":
            shape = declared_shape(node.attr["shape"].shape) if "shape" in node.attr else None
            interface.add_input(node.name, _Tensor(node.name, type_name(node.attr["dtype"].type), shape))
        elif node.name not in read and node.op not in _NO_OUTPUTS and not node.op.startswith(INITIALIZERS):
            interface.outputs[node.name] = node.name
    if not interface.outputs:
        raise WoodstarError(f"{path} is no frozen TensorFlow graph, or has no outputs. Check the path.")
    setup = [node.name for node in graph.node if node.op.startswith(INITIALIZERS)]
    return Model(path, graph, {DEFAULT_SIGNATURE: interface}, setup)
