"""A TensorFlow graph as linked nodes, with calls inlined and with branches and loops as regions.

Only what leads to the requested tensors is built, so training and saving ops cost nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from woodstar.compiler.frontends import limits

T = TypeVar("T")


CALLS = ("PartitionedCall", "StatefulPartitionedCall", "BatchFunction")
CONTROL_FLOW = ("If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile")
# Result i of these is their input i.
FORWARDING = frozenset(
    {"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy", "PlaceholderWithDefault"}
    | {"ReadVariableOp", "RefIdentity", "GuaranteeConst", "XlaSharding", "XlaOptimizationBarrier", "Print"}
)


class BrokenGraph(Exception):
    """The message is a clause that says what is wrong with the file."""


@dataclass(eq=False, slots=True)
class Node:
    """`depth` counts the regions around it. `payload` holds what a node made here has in place of attributes."""

    name: str
    op: str
    inputs: list["Edge"] = field(default_factory=list, repr=False)
    controls: Sequence["Node"] = field(default=(), repr=False)
    depth: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    regions: Sequence["Region"] = ()
    payload: Any = field(default=None, repr=False)


class Edge(NamedTuple):
    """Result `position` of a node; within a function, it counts within the output of the op that is named."""

    node: Node
    position: int = 0
    output: str = ""


@dataclass(eq=False)
class Region:
    """Its nodes read outer nodes directly. `checks` are the assertions that run with it, once `prune` has found them.

    An If has the regions (else, then), and a Case one for each branch. A While has (condition, body), which share its
    `payload`: a Parameter for each variable.
    """

    depth: int
    results: list[Edge]
    controls: Sequence[Node] = ()
    checks: list[Node] = field(default_factory=list)


def source(edge: Edge) -> Edge:
    """Where a value is really made."""
    while True:
        node = edge.node
        if node.op not in FORWARDING and not (node.op == "While" and _is_invariant(node, edge.position)):
            return edge
        if edge.position >= len(node.inputs):
            raise BrokenGraph(f"the node {node.name!r:.120} has no result {edge.position}")
        edge = node.inputs[edge.position]


def _is_invariant(loop: Node, position: int) -> bool:
    return 0 <= position < len(loop.payload) and loop.payload[position].op != "Parameter"


def make_loop(name: str, initial: list[Edge], parameters: list[Node], condition: Region, body: Region) -> Node:
    """A variable that the body hands back unchanged becomes a plain use of its initial value."""
    if not len(initial) == len(parameters) == len(body.results) or len(condition.results) != 1:
        raise BrokenGraph(f"the loop {name!r:.120} does not give back what it takes")
    loop = Node(name, "While", initial, depth=body.depth - 1, regions=(condition, body), payload=parameters)
    for position, parameter in enumerate(parameters):
        parameter.payload = Edge(loop, position)
    unchanged = [source(edge).node is parameter for edge, parameter in zip(body.results, parameters, strict=True)]
    for parameter, edge, same in zip(parameters, initial, unchanged, strict=True):
        if same:
            parameter.op, parameter.inputs = "Identity", [edge]
    return loop


def postorder(roots: Iterable[T], before: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each item once, after those that `before` gives for it. Graphs are too deep for recursion."""
    finished: dict[T, bool] = {}
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in finished:
                finished[item] = False
                stack.append((item, iter(before(item))))
                break
            if not finished[item]:
                raise BrokenGraph(f"{getattr(item, 'name', item)!r:.120} depends on itself")
        else:
            item = stack.pop()[0]
            if stack:
                finished[item] = True
                yield item


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


class Library:
    def __init__(self, functions: Iterable[Any]) -> None:
        self.functions = {function.signature.name: function for function in functions}
        self._counter, self._made = limits.NodeCounter(self._bodies_in), 0

    def count_node(self) -> None:
        self._made += 1
        limits.require_nodes(self._made)

    def _bodies_in(self, node: Any) -> list[limits.Body]:
        names = [node.op]
        if node.op in CALLS or node.op in CONTROL_FLOW:
            names += (function.name for value in node.attr.values() for function in (value.func, *value.list.func))
        return [(name, self.functions[name].node_def) for name in names if name in self.functions]

    def instantiate(self, name: str, arguments: Sequence[Edge], depth: int, nesting: int) -> Region:
        if name not in self.functions:
            raise BrokenGraph(f"it calls the function {name!r:.120}, which it lacks")
        function = self.functions[name]
        limits.require_depth(nesting)
        limits.require_nodes(self._made + self._counter.count((name, function.node_def), nesting))
        parameters = [parameter.name for parameter in function.signature.input_arg]
        if len(parameters) != len(arguments):
            raise BrokenGraph(f"the function {name!r:.120} gets {len(arguments)} of {len(parameters)} arguments")
        bound = dict(zip(parameters, arguments, strict=True))
        body = Body(self, function.node_def, bound, f"{name}/", depth, nesting)
        results = [body.edge(function.ret[result.name]) for result in function.signature.output_arg]
        return Region(depth, results, [body.node(node) for node in sorted(function.control_ret.values())])


class Body:
    """The nodes of a graph, or of one call of a function. `bound` replaces references: arguments, or fed tensors."""

    def __init__(
        self,
        library: Library,
        definitions: Iterable[Any],
        bound: Mapping[str, Edge],
        prefix: str = "",
        depth: int = 0,
        nesting: int = 0,
    ) -> None:
        self._library, self._bound, self._prefix, self._depth, self._nesting = library, bound, prefix, depth, nesting
        self.definitions = {definition.name: definition for definition in definitions}
        self._nodes: dict[str, Node] = {}

    def node(self, name: str) -> Node:
        if name in self._bound:
            return self._bound[name].node
        if name not in self._nodes:
            for needed in postorder([name], self._unbuilt):
                self._library.count_node()
                self._nodes[needed] = self._make(self.definitions[needed])
        return self._nodes[name]

    def edge(self, reference: str) -> Edge:
        """A graph says `node` or `node:1`, and a function `argument` or `node:output:1`."""
        name, *port = reference.split(":")
        if bound := self._bound.get(name if port == ["0"] else reference):
            return bound
        if port and not (port[-1].isdecimal() and len(port[-1]) < 10):
            raise BrokenGraph(f"{reference!r:.120} names no tensor")
        if name in self._bound and name not in self._nodes:  # another result of a node whose first is fed
            self._nodes[name] = self._make(self.definition(name))
        node = self._nodes.get(name) or self.node(name)
        return Edge(node, int(port[-1]) if port else 0, port[0] if len(port) == 2 else "")

    def definition(self, reference: str) -> Any:
        if (name := node_name(reference)) not in self.definitions:
            raise BrokenGraph(f"it uses the node {self._prefix + name!r:.120}, which it lacks")
        return self.definitions[name]

    def _references(self, definition: Any) -> Iterable[str]:
        """What must be built before this node."""
        references: Iterable[str] = definition.input
        return references

    def _unbuilt(self, name: str) -> list[str]:
        references = self._references(self.definition(name))
        names = (node_name(reference) for reference in references if reference not in self._bound)
        return [name for name in names if name not in self._nodes and name not in self._bound]

    def _link(self, definition: Any, references: Iterable[str]) -> Node:
        inputs, controls = [], []
        for reference in references:
            if reference.startswith("^"):
                controls.append(self.node(reference[1:]))
            else:
                inputs.append(self.edge(reference))
        return Node(self._prefix + definition.name, definition.op, inputs, controls, self._depth, definition.attr)

    def _make(self, definition: Any) -> Node:
        return self._expand(self._link(definition, definition.input))

    def _expand(self, node: Node) -> Node:
        def region(function: str, arguments: Sequence[Edge], deeper: int = 1) -> Region:
            return self._library.instantiate(function, arguments, node.depth + deeper, self._nesting + 1)

        def called(attribute: str) -> str:
            return str(node.attributes[attribute].func.name)

        if node.op in CALLS or node.op in self._library.functions:
            call = region(called("f") if node.op in CALLS else node.op, node.inputs, 0)
            # An argument's assertions run even if the function ignores it.
            controls = [*node.controls, *(edge.node for edge in node.inputs), *call.controls]
            return Node(node.name, "IdentityN", call.results, controls, node.depth)
        if node.op not in CONTROL_FLOW:
            return node
        kind = node.op.removeprefix("Stateless")
        if kind == "While":
            parameters = [Node(node.name, "Parameter", depth=node.depth + 1) for _ in node.inputs]
            condition, body = (region(called(part), [*map(Edge, parameters)]) for part in ("cond", "body"))
            loop = make_loop(node.name, node.inputs, parameters, condition, body)
            loop.controls = node.controls
            return loop
        if kind == "If":
            branches = [called("else_branch"), called("then_branch")]
        else:
            branches = [function.name for function in node.attributes["branches"].list.func]
        regions = [region(branch, node.inputs[1:]) for branch in branches]
        return Node(node.name, kind, node.inputs[:1], node.controls, node.depth, regions=regions)
