"""Works out what loading a model would leave in its variables and tables, by reading the ops that do it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from woodstar.compiler.frontends.tensorflow.dataflow import Graph
from woodstar.compiler.frontends.tensorflow.graph import BrokenGraph, Edge, Node, postorder, source
from woodstar.compiler.frontends.tensorflow.model import INITIALIZERS, Model
from woodstar.compiler.frontends.tensorflow.objects import checkpoint_keys
from woodstar.formats.tensorflow_tensors import as_array, declared_shape, read_tensor

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
TABLES = ("HashTable", "HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")


class State:
    """By `identity`: the value of each variable, and the ops that fill each table."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self.values: dict[object, Edge] = {}
        self.initializers: dict[object, list[Node]] = {}
        for node in postorder(map(graph.node, model.setup), _before):
            if node.op == "RestoreV2":
                _split_restore(model.path, node)
            elif node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
                self.values[identity(node.inputs[0])] = source(node.inputs[1])
            elif node.op.startswith((*INITIALIZERS, "LookupTableInsert")) and node.inputs:
                self.initializers.setdefault(identity(node.inputs[0]), []).append(node)

    def value_of(self, variable: Node) -> Edge | None:
        value = self.values.get(identity(Edge(variable)))
        if value is None and (key := self._checkpoint_keys.get(variable.name)):
            shape = "shape" in variable.attributes and declared_shape(variable.attributes["shape"].shape)
            if self._model.variables.read(key)[0] == shape:  # a shard is tied to its whole variable
                return Edge(Node(variable.name, "Restored", payload=(key, b"")))
        return value

    @cached_property
    def _checkpoint_keys(self) -> dict[str, bytes]:
        return checkpoint_keys(self._model)


def identity(handle: Edge) -> object:
    """Nodes with the same shared name are the same variable or table."""
    node = source(handle).node
    shared = node.attributes.get("shared_name")
    return (node.op, shared.s) if shared and shared.s else node


def _before(node: Node) -> Iterator[Node]:
    yield from (edge.node for edge in node.inputs)
    yield from node.controls


def _split_restore(path: Path, restore: Node) -> None:
    """Each variable gets a node of its own, so that only those that are needed are looked up."""
    lists = [source(edge).node for edge in restore.inputs[1:]]
    if [node.op for node in lists] != ["Const", "Const"]:
        raise BrokenGraph(f"the node {restore.name!r:.120} does not name its variables")
    names, slices = (as_array(read_tensor(path, node.attributes["value"].tensor)).ravel() for node in lists)
    restore.op = "IdentityN"
    restore.inputs = [Edge(Node(restore.name, "Restored", payload=pair)) for pair in zip(names, slices, strict=False)]
