"""Walks graphs, subgraphs and functions, and hands each node to its entry in the table."""

import inspect
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, defs, helper

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.limits import Body, NodeCounter, require_depth, require_nodes
from woodstar.compiler.frontends.onnx.table import DEFINED_BY_ONNX, OPS, Lowering
from woodstar.compiler.frontends.onnx.tensors import Tensors, code_of
from woodstar.compiler.frontends.problems import Problems, Unsupported
from woodstar.compiler.frontends.user_ops import UserOps, call_user_op

# From here on, an older form of an op either means the same or has an attribute that its entry refuses.
OLDEST_OPSET = 9
PROMISED_OPSET = 13

Values = MutableMapping[str, Any]  # tensors and sequences, by name; None for one that could not be made


class _DependsOnProblem(Exception):
    """What a node needs could not be made, for a reason that is on record."""


@dataclass(frozen=True)
class Frame:
    """What a list of nodes is read with. `bound` has the attributes of the function call that it is in."""

    values: Values
    opsets: Mapping[str, int]
    bound: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0


@dataclass(frozen=True)
class Subgraph:
    """A branch or a loop's body. Each call lowers it anew."""

    walker: "Walker"
    graph: GraphProto
    outer: Frame

    def __call__(self, *arguments: Any) -> list[Any]:
        if len(arguments) != len(self.graph.input):
            raise Unsupported(f"its subgraph takes {len(self.graph.input)} inputs, not {len(arguments)}")
        given = {port.name: value for port, value in zip(self.graph.input, arguments, strict=True)}
        frame = replace(self.outer, values=ChainMap(given, self.outer.values), depth=self.outer.depth + 1)
        return _whole(self.walker.graph(self.graph, frame))


class Walker:
    def __init__(self, g: Builder, model: ModelProto, tensors: Tensors, ops: UserOps, problems: Problems) -> None:
        self._g, self._tensors, self._user_ops, self._problems = g, tensors, ops, problems
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._surveyed: set[int] = set()
        self._nodes = 0
        NodeCounter(self._bodies_in).count((None, model.graph.node))

    def graph(self, graph: GraphProto, frame: Frame) -> list[Any]:
        results = [port.name for port in graph.output]
        nodes, needed = _live(graph.node, results)
        for proto in graph.initializer:
            if proto.name in needed:
                frame.values[proto.name] = None
                with self._problems.at("Initializer", proto.name):
                    frame.values[proto.name] = self._tensors.tensor(proto, proto.name)
        for sparse in graph.sparse_initializer:
            frame.values[sparse.values.name] = None
            if sparse.values.name in needed:
                self._problems.missing("Sparse initializer", sparse.values.name)
        return self._walk(nodes, results, frame)

    def _walk(self, nodes: Sequence[NodeProto], results: Iterable[str], frame: Frame) -> list[Any]:
        # They were counted, but a loop's body is read several times, and a call may pass a subgraph on.
        self._nodes += len(nodes)
        require_nodes(self._nodes)
        require_depth(frame.depth)
        for node in nodes:
            outputs: list[Any] = []
            try:
                with self._problems.at(_type_of(node), _label(node)):
                    outputs = self._node(node, frame)
            except _DependsOnProblem:
                pass
            if not outputs:
                self._survey([node])
            frame.values.update(zip(node.output, outputs or [None] * len(node.output), strict=False))
        return [_look_up(frame, name) for name in results]

    def _node(self, node: NodeProto, frame: Frame) -> list[Any]:
        name = _type_of(node)
        if not self._has(node):
            raise _DependsOnProblem
        inputs = [_whole([_look_up(frame, source)])[0] if source else None for source in node.input]
        given = dict(_attributes(node, frame))
        if user_op := self._user_op(node):
            results = call_user_op(user_op, self._g, inputs, self._plain(given, node, frame))
        elif function := self._function(node):
            results = self._call(function, function.attribute_proto, inputs, given, node, frame)
        elif name in OPS:
            opset = _opset(node, frame)
            results = _lower(OPS[name], self._g, inputs, self._plain(given, node, frame), len(node.output), opset)
        else:
            results = self._call(*_definition(node, inputs, given, _opset(node, frame)), inputs, given, node, frame)
        if any(node.output[len(results) :]):
            raise Unsupported(f"it has {len(node.output)} outputs, but only {len(results)} can be made")
        return results

    def _call(
        self,
        function: FunctionProto,
        defaults: Iterable[AttributeProto],
        inputs: Sequence[Any],
        given: Mapping[str, AttributeProto],
        node: NodeProto,
        frame: Frame,
    ) -> list[Any]:
        values = {name: value for name, value in zip(function.input, inputs, strict=False) if value is not None}
        absent = set(function.input) - set(values)
        wanted = [result for result, name in zip(function.output, node.output, strict=False) if name]
        nodes = [_without(absent, inner) for inner in _live(function.node, wanted)[0]]
        bound = {attribute.name: attribute for attribute in defaults} | dict(given)
        opsets = {**frame.opsets, **opsets_of(function)}
        results = iter(_whole(self._walk(nodes, wanted, Frame(values, opsets, bound, frame.depth + 1))))
        return [next(results) if name else None for name in node.output[: len(function.output)]]

    def _plain(self, given: Mapping[str, AttributeProto], node: NodeProto, frame: Frame) -> dict[str, Any]:
        def plain(attribute: AttributeProto) -> Any:
            match attribute.type:
                case AttributeProto.GRAPH:
                    return Subgraph(self, attribute.g, frame)
                case AttributeProto.TENSOR if node.op_type == "Constant":
                    return self._tensors.tensor(attribute.t, node.output[0])
                case AttributeProto.TENSOR:
                    return self._tensors.array(attribute.t)
                case AttributeProto.STRING:
                    return attribute.s.decode()
                case AttributeProto.STRINGS:
                    return [text.decode() for text in attribute.strings]
            return helper.get_attribute_value(attribute)

        return {name: plain(attribute) for name, attribute in given.items()}

    def _survey(self, nodes: Iterable[NodeProto]) -> None:
        """Record the missing ops among nodes that could not be lowered, and within them."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if not self._has(node):
                self._problems.missing(_type_of(node), _label(node))
            pending += (inner for graph in _subgraphs(node) for inner in graph.node)
            function = None if self._user_op(node) else self._function(node)
            if function and id(function) not in self._surveyed:
                self._surveyed.add(id(function))
                pending += function.node

    def _bodies_in(self, node: NodeProto) -> Iterator[Body]:
        if (function := self._function(node)) and not self._user_op(node):
            yield id(function), function.node
        for graph in _subgraphs(node):
            yield None, graph.node

    def _has(self, node: NodeProto) -> bool:
        name = _type_of(node)
        return bool(name in OPS or name in DEFINED_BY_ONNX or self._user_op(node) or self._function(node))

    def _user_op(self, node: NodeProto) -> Lowering | None:
        return self._user_ops.get(_type_of(node)) or self._user_ops.get(node.op_type)

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _type_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def _label(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _look_up(frame: Frame, name: str) -> Any:
    if name not in frame.values:
        raise Unsupported(f"nothing before it makes {name!r}")
    return frame.values[name]


def _whole(values: list[Any]) -> list[Any]:
    if any(value is None for value in values):
        raise _DependsOnProblem
    return values


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _subgraphs(node):
        yield from (port.name for port in graph.output)
        for inner in graph.node:
            yield from _reads(inner)


def _live(nodes: Sequence[NodeProto], results: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the results depend on, in order, and the names that those read."""
    needed, live = set(results), []
    for node in reversed(nodes):
        if any(name and name in needed for name in node.output):
            live.append(node)
            needed.update(_reads(node))
    return live[::-1], needed


def _without(absent: set[str], node: NodeProto) -> NodeProto:
    """A node of a function, as it is when the call leaves some inputs out."""
    if absent.isdisjoint(node.input):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in absent else name for name in node.input]
    return copy


def _attributes(node: NodeProto, frame: Frame) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in frame.bound:
            yield attribute.name, frame.bound[attribute.ref_attr_name]


def _opset(node: NodeProto, frame: Frame) -> int:
    domain = _domain(node.domain)
    opset = frame.opsets.get(domain, 1 if domain else None)  # tf2onnx leaves com.microsoft out
    if opset is None:
        raise Unsupported("the model does not say which opset it uses")
    if not domain and opset > defs.onnx_opset_version():
        raise Unsupported(f"opset {opset} is newer than the installed onnx package. Upgrade it")
    if not domain and opset < OLDEST_OPSET:
        since = (
            defs.get_schema(node.op_type, PROMISED_OPSET).since_version
            if defs.has(node.op_type, PROMISED_OPSET)
            else PROMISED_OPSET
        )
        if since > opset:
            raise Unsupported(f"opset {opset} is too old. Export the model with opset {PROMISED_OPSET} or later")
    return opset


@cache
def _parameters(lowering: Lowering) -> inspect.Signature:
    return inspect.signature(lowering)


def _lower(
    lowering: Lowering, g: Builder, inputs: list[Any], attributes: dict[str, Any], outputs: int, opset: int
) -> list[Any]:
    signature = _parameters(lowering)
    for name, value in (("outputs", outputs), ("opset", opset)):
        if name in signature.parameters:
            attributes[name] = value
    if unknown := sorted(set(attributes) - set(signature.parameters)):
        raise Unsupported(f"the attribute {unknown[0]!r} is not supported")
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        signature.bind(g, *inputs, **attributes)
        result = lowering(g, *inputs, **attributes)
    except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
        # Entries trust the op's schema: the number and kinds of inputs, their ranks, and the attributes' types.
        raise Unsupported(f"its inputs and attributes do not fit the op: {error}") from error
    return list(result) if isinstance(result, list | tuple) else [result]


def _definition(
    node: NodeProto, inputs: Sequence[Tensor | None], given: Mapping[str, AttributeProto], opset: int
) -> tuple[FunctionProto, list[AttributeProto]]:
    """The function that the standard gives for this node, and its attributes' defaults."""
    schema: Any = defs.get_schema(node.op_type, opset) if defs.has(node.op_type, opset) else None
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise Unsupported(f"opset {opset} does not define it by simpler ops")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    if schema.has_function:
        return schema.function_body, defaults
    call = helper.make_node(node.op_type, node.input, node.output)
    for name, attribute in given.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [TypeProto() if x is None else _type_proto(x) for x in inputs]
    body = schema.get_context_dependent_function(call.SerializeToString(), [x.SerializeToString() for x in types])
    if not body:
        raise Unsupported("the standard has no definition for these inputs and attributes")
    return FunctionProto.FromString(body), defaults


def _type_proto(x: Tensor) -> TypeProto:
    return helper.make_tensor_type_proto(
        code_of(x.dtype), [size if isinstance(size, int) else None for size in x.shape]
    )
