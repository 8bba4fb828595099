"""Turns a graph's nodes into IR, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from woodstar.compiler.builder import EntryBuilder, Tensor
from woodstar.compiler.frontends.problems import Problems, Unsupported
from woodstar.compiler.frontends.tensorflow import regions
from woodstar.compiler.frontends.tensorflow.graph import BrokenGraph, Edge, Node, Region, postorder, source
from woodstar.compiler.frontends.tensorflow.model import Model
from woodstar.compiler.frontends.tensorflow.ops.dropout import RANDOM, Noise, follow_noise
from woodstar.compiler.frontends.tensorflow.pruning import Needs
from woodstar.compiler.frontends.tensorflow.registry import ENTRIES, attribute_value, dtype_named
from woodstar.compiler.frontends.tensorflow.state import TABLES, VARIABLES, State, identity
from woodstar.compiler.frontends.tensorflow.tables import load_table
from woodstar.compiler.frontends.tensorflow.weights import Weights
from woodstar.compiler.frontends.user_ops import UserOps, call_user_op
from woodstar.compiler.ir.control import Loop
from woodstar.compiler.ir.core import Entry, Reshape, Weight, nested_ops
from woodstar.compiler.ir.evaluator import evaluate
from woodstar.compiler.ir.sizes import product
from woodstar.compiler.ir.types import shape_of
from woodstar.formats.tensorflow_schema import type_name
from woodstar.formats.tensorflow_tensors import HALF_TYPES, Stored, as_array, read_tensor

MAX_SETUP_ELEMENTS = 1 << 28  # of a tensor that fills a table, or a variable without a checkpoint
# The ops that need more than their inputs and attributes.
SPECIAL = frozenset({"Const", "Placeholder", "Assert", "If", "Case", "While", *VARIABLES, *TABLES})
# These change no value, so a table of half precision can go through them as float32 on its way to a Cast.
_MOVING = frozenset(
    {"Gather", "GatherV2", "GatherNd", "Slice", "StridedSlice", "ConcatV2", "Pack", "Unpack", "Transpose", "Reshape"}
    | {"ExpandDims", "Squeeze", "Shape", "DynamicStitch", "ParallelDynamicStitch"}
)
_MADE_HERE = ("Input", "Asset", "Restored", "Parameter")


class Skipped(Exception):
    """A value is missing because of a problem that is on record already."""


class _Unnamed(list[Any]):
    """Several results of a user's op. A function refers to them by names that only a SavedModel lists."""


class Importer:
    """Makes the results of one region, and of those within it."""

    def __init__(
        self, model: Model, state: State, weights: Weights, user_ops: UserOps, problems: Problems, region: Region
    ) -> None:
        self._model, self._state, self._weights = model, state, weights
        self._user_ops, self._problems = user_ops, problems
        self.needs = Needs(region)
        self._results: dict[Node, Any] = {}  # None for a node that failed
        read = {identity(Edge(node)) for node in self.needs.uses if node.op in VARIABLES or node.op in TABLES}
        for write in self.needs.writes:
            if identity(write.inputs[0]) in read:
                with problems.at(write.op, write.name):
                    raise Unsupported("a request may not change a variable or a table that the outputs read")

    def run(self, g: EntryBuilder, region: Region, edges: Sequence[Edge], given: Mapping[Node, Any]) -> list[Any]:
        with self.made(g, region, edges, given):
            return [self.value(edge) for edge in edges]

    @contextmanager
    def made(self, g: EntryBuilder, region: Region, edges: Sequence[Edge], given: Mapping[Node, Any]) -> Iterator[None]:
        """Makes the region's checks and these edges' values, which are forgotten afterwards."""
        made = [*given]
        self._results |= {node: None if value is None else [value] for node, value in given.items()}
        try:
            for node in postorder([*region.checks, *(edge.node for edge in edges)], self._operands):
                if node.depth <= region.depth and node not in self._results:
                    made.append(node)
                    self._results[node] = None
                    self._import(g, node)
            yield
        finally:
            for node in made:
                del self._results[node]

    def value(self, edge: Edge) -> Any:
        if isinstance(result := self._result(edge), Noise):
            raise Unsupported(RANDOM)
        return result

    def _result(self, edge: Edge) -> Any:
        if edge.node not in self._results:
            raise BrokenGraph(f"the node {edge.node.name!r:.120} is read from outside its branch or loop")
        results = self._results[edge.node]
        if results is None:
            raise Skipped
        if edge.output and isinstance(results, _Unnamed):
            raise Unsupported(f"a frozen function does not say which result of {edge.node.op:.120} it reads")
        if isinstance(results, dict):
            results = _listed(results.get(edge.output, [])) if edge.output else _flattened(results)
        if edge.position >= len(results):
            name = f"{edge.output}:{edge.position}".lstrip(":")
            raise Unsupported(f"the node {edge.node.name!r:.120} has no result {name:.120}")
        return results[edge.position]

    def stored(self, edge: Edge) -> Stored:
        """A value that needs no request, computed now. A constant stays where it lies."""
        edge = source(edge)
        if edge.node.op == "Const":
            return read_tensor(self._model.path, edge.node.attributes["value"].tensor)
        g, weights, region = EntryBuilder("setup"), Weights(), Region(0, [edge])
        importer = Importer(self._model, self._state, weights, self._user_ops, self._problems, region)
        (tensor,) = importer.run(g, region, region.results, {})
        if tensor.value is not None:
            return np.asarray(tensor.value)
        if edge.node.op == "Restored" and len(weights.stored) == 1:
            (whole,) = weights.stored.values()
            if whole.shape == tensor.shape:
                return whole
        _require_quick(entry := g.finish({"value": tensor}))
        return np.asarray(evaluate(entry, [], lambda name: as_array(weights.stored[name]))[0])

    def attributes(self, node: Node, names: Iterable[str]) -> dict[str, Any]:
        given = node.attributes
        return {name: attribute_value(self._model.path, given[name]) for name in names if name in given}

    def _operands(self, node: Node) -> Iterable[Node]:
        return () if node in self._results else self.needs.operands(node)

    def _import(self, g: EntryBuilder, node: Node) -> None:
        if not self._is_known(node):
            return
        if node.op in VARIABLES or node.op == "Restored":  # a fault in their files is no matter of ops
            self._results[node] = self._variable(g, node)
            return
        with self._problems.at(node.op, node.name):
            try:
                self._results[node] = self._convert(g, node)
            except Skipped:
                for inner in postorder([node], self._operands_within(node)):
                    self._is_known(inner)
            except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
                raise Unsupported(f"its inputs or attributes are not what the op takes ({error!r:.200})") from error

    def _operands_within(self, outer: Node) -> Any:
        return lambda node: [x for x in self.needs.operands(node) if x.depth > outer.depth]

    def _is_known(self, node: Node) -> bool:
        if node.op in ENTRIES or node.op in SPECIAL or node.op in self._user_ops or node.op in _MADE_HERE:
            return True
        self._problems.missing(node.op, node.name)
        return False

    def _variable(self, g: EntryBuilder, node: Node) -> list[Tensor] | None:
        if node.op == "Restored":
            return [self._weights.variable(g, self._model.variables, *node.payload)]
        value = self._state.value_of(node)
        if value and value.node.op == "Restored":
            return self._variable(g, value.node)
        with self._problems.at(node.op, node.name):
            if value is None:
                raise Unsupported("nothing gives this variable a value; a GraphDef must be frozen")
            del self._state.values[identity(Edge(node))]  # or a value that reads its own variable would never end
            try:
                return [self._weights.tensor(g, node.name, self.stored(value))]
            except Skipped:
                pass
            finally:
                self._state.values[identity(Edge(node))] = value
        return None

    def _convert(self, g: EntryBuilder, node: Node) -> Any:
        if node.regions:
            return (regions.import_loop if node.op == "While" else regions.import_branches)(self, g, node)
        inputs = [self._result(edge) for edge in node.inputs]
        if any(isinstance(x, Noise) for x in inputs):
            return [follow_noise(g, node.op, inputs)]
        if node.op in self._user_ops:
            return self._call_user_op(g, node, inputs)
        if entry := ENTRIES.get(node.op):
            element = node.attributes.get("T")
            if element and type_name(element.type) in HALF_TYPES and node.op not in _MOVING:
                dtype_named(type_name(element.type))
            results = entry.function(g, *inputs, **self.attributes(node, entry.attributes))
            return results if isinstance(results, dict) else _listed(results)
        if node.op == "Const":
            return [self._weights.tensor(g, node.name, self.stored(Edge(node)))]
        if node.op == "Asset":
            return [g.constant(node.payload)]
        if node.op == "Assert":
            g.check(inputs[0], self.message(node))
            return []
        if node.op in TABLES:
            initializers = self._state.initializers.get(identity(Edge(node)), [])
            return [load_table(self, g, self._weights, self._model.folder, node, initializers)]
        raise Unsupported("the outputs need it, but it is not among the signature's inputs")

    def message(self, assertion: Node) -> str:
        """The constant text that a failed assertion would print, without the labels of the values that follow."""
        constants = [edge for edge in map(source, assertion.payload) if edge.node.op == "Const"]
        texts = [x.item() for x in map(as_array, map(self.stored, constants)) if x.dtype == object and x.size == 1]
        words = b" ".join(text for text in texts if text and not text.endswith(b"= ")).decode(errors="replace")
        said = " ".join(words.replace("{}", "").split()).rstrip(":. ")[:300]
        return f"The model's own check failed: {said or assertion.name}."

    def _call_user_op(self, g: EntryBuilder, node: Node, inputs: list[Any]) -> Any:
        """A SavedModel lists the defaults of its ops' attributes, and the names of their outputs."""
        definition = self._model.op_definitions.get(node.op)
        given = {
            x.name: x.default_value for x in (definition.attr if definition else ()) if x.HasField("default_value")
        }
        given |= {name: value for name, value in node.attributes.items() if not name.startswith("_")}
        attributes = {name: _as_text(attribute_value(self._model.path, value)) for name, value in given.items()}
        listed = call_user_op(self._user_ops[node.op], g, inputs, attributes)
        if not definition:
            return _Unnamed(listed) if len(listed) > 1 else listed
        if len(definition.output_arg) < 2:
            return listed
        named, results = {}, iter(listed)
        for output in definition.output_arg:
            count = attributes.get(output.number_attr, len(attributes.get(output.type_list_attr, [None])))
            named[output.name] = [result for _, result in zip(range(count), results, strict=False)]
        return named


def _require_quick(setup: Entry) -> None:
    """NumPy computes it, with none of the executor's limits."""
    ops = list(nested_ops(setup.block))
    sizes = (product(shape_of(x)) for op in ops if not isinstance(op, Weight | Reshape) for x in op.results)
    if any(isinstance(size, int) and size > MAX_SETUP_ELEMENTS for size in sizes):
        raise Unsupported(f"loading it would compute a tensor of over {MAX_SETUP_ELEMENTS:,} elements")
    if any(isinstance(op, Loop) for op in ops):
        raise Unsupported("loading it would run a loop")


def _listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def _flattened(results: dict[str, Any]) -> list[Any]:
    return [result for named in results.values() for result in _listed(named)]


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
