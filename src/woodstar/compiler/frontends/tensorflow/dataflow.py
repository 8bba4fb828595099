"""Recovers branches and loops from TF1's control flow, which routes values through Switch, Merge, Enter and Exit.

A node is guarded by every Switch and Enter that it depends on, until a Merge or an Exit lifts the innermost guard.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from woodstar.compiler.frontends.limits import require_depth
from woodstar.compiler.frontends.tensorflow.graph import (
    Body,
    BrokenGraph,
    Edge,
    Library,
    Node,
    Region,
    make_loop,
    node_name,
)

ROUTING = ("Switch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")
_KINDS = {name: name for name in ROUTING} | {f"Ref{name}": name for name in ROUTING}


class _Guard(NamedTuple):
    """Output `branch` of a Switch on `selector`; or, with no selector, a loop."""

    selector: Edge | None = None
    branch: int = 0


class _Variable(NamedTuple):
    """A loop's variable: the names of its Merge, and of that one's two inputs."""

    merge: str
    enter: str
    next: str


class Graph(Body):
    """The top level of a model, which is the only place where TensorFlow puts these ops."""

    def __init__(self, graph: Any, feeds: Mapping[str, Edge]) -> None:
        super().__init__(Library(graph.library.function), graph.node, feeds)
        self._guards: dict[Node, tuple[_Guard, ...]] = {}
        self._switches: set[Node] = set()
        self._frames: dict[str, bytes] = {}  # by the name of a variable's Merge
        self._variables: defaultdict[bytes, list[_Variable]] = defaultdict(list)
        self._loops: dict[bytes, Node] = {}
        for name, definition in self.definitions.items():
            if _KINDS.get(definition.op) == "Merge":
                inputs = {_KINDS.get(self.definition(x).op): node_name(x) for x in definition.input if x[:1] != "^"}
                if inputs.keys() == {"Enter", "NextIteration"}:
                    frame = self._frames[name] = self.definition(inputs["Enter"]).attr["frame_name"].s
                    self._variables[frame].append(_Variable(name, inputs["Enter"], inputs["NextIteration"]))

    def _references(self, definition: Any) -> Iterable[str]:
        if definition.name in self._frames:
            return [x for x in definition.input if _KINDS.get(self.definition(x).op) != "NextIteration"]
        if _KINDS.get(definition.op) == "Exit":
            variables = self._variables[self._frames[self._merge_of(definition)]]
            return [*definition.input, *(name for variable in variables for name in variable)]
        return super()._references(definition)

    def _make(self, definition: Any) -> Node:
        kind = _KINDS.get(definition.op)
        node = self._link(definition, self._references(definition) if kind == "Merge" else definition.input)
        if not self._guards and not kind:
            return self._expand(node)
        if kind and len(node.inputs) < (2 if "Switch" in kind else 1):
            raise BrokenGraph(f"the node {node.name!r:.120} lacks an input")
        guards = max(map(self._guards_of, [*node.inputs, *map(Edge, node.controls)]), key=len, default=())
        if kind == "Enter":
            guards += (_Guard(),)
        elif kind == "Exit" or (kind == "Merge" and node.name not in self._frames):
            guards = guards[:-1]
        elif kind and "Switch" in kind and self.definition(definition.input[1]).op != "LoopCond":
            guards += (_Guard(node.inputs[1]),)
            self._switches.add(node)
        node.depth = len(guards)
        require_depth(node.depth)
        node = self._rewrite(kind, node, definition) if kind else self._expand(node)
        if guards:
            self._guards[node] = guards
        return node

    def _guards_of(self, edge: Edge) -> tuple[_Guard, ...]:
        guards = self._guards.get(edge.node, ())
        return (*guards[:-1], guards[-1]._replace(branch=edge.position)) if edge.node in self._switches else guards

    def _rewrite(self, kind: str, node: Node, definition: Any) -> Node:
        if node.name in self._frames:
            node.op, node.inputs = "Parameter", []
        elif kind == "Merge":
            return self._branches(node)
        elif kind == "Exit":
            merge = self._merge_of(definition)
            loop = self._loop(self._frames[merge], self.definition(definition.input[0]).input[1])
            node.op, node.inputs = "Identity", [Edge(loop, loop.payload.index(self.node(merge)))]
        elif "Switch" in kind:
            outputs = 2 if kind == "Switch" else min(node.attributes["num_outs"].i, len(self.definitions))
            node.op, node.controls = "IdentityN", [*node.controls, node.inputs[1].node]
            node.inputs = node.inputs[:1] * outputs
        else:
            node.op = "Identity"
        return node

    def _branches(self, merge: Node) -> Node:
        """Each Merge becomes an If or a Case of its own."""
        guards = [self._guards_of(edge) for edge in merge.inputs]
        innermost = [guard[-1] for guard in guards if len(guard) == merge.depth + 1]
        by_branch = dict(zip((guard.branch for guard in innermost), merge.inputs, strict=False))
        if sorted(by_branch) != list(range(len(guards))) or len(guards) < 2 or innermost[0].selector is None:
            return merge  # and it is reported as unsupported, if it is needed
        regions = [Region(merge.depth + 1, [by_branch[branch]]) for branch in range(len(guards))]
        return Node(merge.name, "Case", [innermost[0].selector], depth=merge.depth, regions=regions)

    def _merge_of(self, exit: Any) -> str:
        switch = self.definition(exit.input[0]) if exit.input else exit
        if len(switch.input) < 2 or node_name(switch.input[0]) not in self._frames:
            raise BrokenGraph(f"the node {exit.name!r:.120} leaves no loop")
        return node_name(switch.input[0])

    def _loop(self, frame: bytes, condition: str) -> Node:
        if frame not in self._loops:
            merges, enters, results = ([*map(self.node, names)] for names in zip(*self._variables[frame], strict=True))
            depth = merges[0].depth
            initial = [enter.inputs[0] for enter in enters]
            regions = Region(depth, [self.edge(condition)]), Region(depth, [*map(Edge, results)])
            loop = self._loops[frame] = make_loop(frame.decode(errors="replace"), initial, merges, *regions)
            loop.controls = [control for enter in enters for control in enter.controls]
        return self._loops[frame]
