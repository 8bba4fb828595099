"""Imports SavedModels and frozen graphs, without TensorFlow.

`model` reads the signatures, `graph` and `dataflow` link the nodes, `state` follows what loading would restore,
`pruning` finds what is needed, and `importer` turns that into IR through the entries in `ops/`.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.imported import Imported
from woodstar.compiler.frontends.problems import Problems, Unsupported
from woodstar.compiler.frontends.tensorflow import ops as _entries  # noqa: F401 (it fills the table)
from woodstar.compiler.frontends.tensorflow.dataflow import ROUTING, Graph
from woodstar.compiler.frontends.tensorflow.features import find_features
from woodstar.compiler.frontends.tensorflow.graph import (
    CALLS,
    CONTROL_FLOW,
    FORWARDING,
    BrokenGraph,
    Edge,
    Node,
    Region,
)
from woodstar.compiler.frontends.tensorflow.importer import SPECIAL, Importer, Skipped
from woodstar.compiler.frontends.tensorflow.model import Model, read_model
from woodstar.compiler.frontends.tensorflow.registry import ENTRIES, dtype_named
from woodstar.compiler.frontends.tensorflow.state import State
from woodstar.compiler.frontends.tensorflow.tables import TABLE_INITIALIZERS
from woodstar.compiler.frontends.tensorflow.weights import Weights
from woodstar.compiler.frontends.user_ops import UserOps
from woodstar.compiler.ir.core import Entry
from woodstar.errors import WoodstarError
from woodstar.formats.signature import DEFAULT_SIGNATURE, Signature, TensorSpec
from woodstar.formats.source_file import damaged
from woodstar.progress import note

# Every op type that a signature or the loading of its tables may use.
OPS = frozenset({*ENTRIES, *SPECIAL, *FORWARDING, *CALLS, *CONTROL_FLOW, *ROUTING, *TABLE_INITIALIZERS})


def import_tensorflow(path: Path, ops: UserOps) -> Imported:
    """The default signature must import. Any other that can't, such as one that trains, is left out with a note."""
    model, weights = read_model(path), Weights()
    names = sorted(model.interfaces, key=lambda name: name != DEFAULT_SIGNATURE)
    entries, signatures, refusals = [], {}, {}
    for name in names:
        problems = Problems(path)
        try:
            imported = _import_signature(model, name, weights, ops, problems)
        except BrokenGraph as error:
            raise damaged(model.path, str(error)) from None
        try:
            problems.check()
        except WoodstarError as error:
            if name == DEFAULT_SIGNATURE:
                raise
            refusals[name] = error
            continue
        assert imported
        entries.append(imported[0])
        signatures[name] = imported[1]
    for name, refusal in refusals.items():
        if not signatures:
            raise refusal
        note(f"The signature {name!r} is left out. {refusal}")
    return Imported(entries, signatures, weights.stored)


def _import_signature(
    model: Model, name: str, weights: Weights, ops: UserOps, problems: Problems
) -> tuple[Entry, Signature] | None:
    interface = model.interfaces[name]
    feeds = {tensor: Edge(Node(tensor, "Asset", payload=file.encode())) for tensor, file in model.assets.items()}
    fed = {key: Node(key, "Input") for key in interface.inputs}
    feeds |= {tensor: Edge(fed[key]) for key, (tensor, _) in interface.inputs.items()}
    graph = Graph(model.graph, feeds)
    region = Region(0, [graph.edge(tensor) for tensor in interface.outputs.values()])
    importer = Importer(model, State(model, graph), weights, ops, problems, region)

    dense_shapes = {edge.node for node in importer.needs.uses if node.op == "SparseReshape" for edge in node.inputs[1:]}
    g, inputs = EntryBuilder(name), []
    given: dict[Node, Any] = {}
    for key, (_, spec) in interface.inputs.items():
        if fed[key] not in importer.needs.uses and (model.folder is None or key in interface.unranked):
            continue
        given[fed[key]] = None
        with problems.at("Placeholder", key):
            if key in interface.unranked:
                raise Unsupported("an input's rank must be known; give it a shape such as [None, 8]")
            given[fed[key]] = g.input(key, dtype_named(spec.dtype), spec.shape)
            inputs.append(spec)
            if fed[key] in dense_shapes:  # as sizes, so that all the arithmetic on it folds away
                given[fed[key]] = g.cast(g.sizes(given[fed[key]]), spec.dtype)

    outputs = {}
    with importer.made(g, region, region.results, given):
        for key, edge in zip(interface.outputs, region.results, strict=True):
            with suppress(Skipped), problems.at("Identity", key):
                if not isinstance(value := importer.value(edge), Tensor):
                    raise Unsupported("an output must be a tensor, not a list or a table")
                outputs[key] = value
        if problems:
            return None
        features = find_features(importer)
    inputs = [replace(spec, features=features.get(fed[spec.name], ())) for spec in inputs]
    specs = tuple(_spec(key, tensor) for key, tensor in outputs.items())
    return g.finish(outputs), Signature(name, tuple(inputs), specs, tuple(interface.bags))


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return TensorSpec(name, "string" if tensor.dtype == STRING else tensor.dtype.name, shape)
