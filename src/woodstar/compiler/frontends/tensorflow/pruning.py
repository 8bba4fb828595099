"""Finds what a signature must run: whatever its outputs need, and the assertions that control edges lead to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from woodstar.compiler.frontends.tensorflow.graph import BrokenGraph, Edge, Node, Region, postorder, source

# Ops that change the variable or table that is their first input.
_WRITES = re.compile(
    r"(Resource)?(Assign|Scatter(?!Nd$)|(Sparse)?Apply|StridedSliceAssign|CountUpTo)|LookupTable(Insert|Remove)"
)
# Stands for a node's effects, where none of its results is needed.
_NO_RESULT = -1


class Needs:
    """Also points the edges that are needed straight at their sources, so that no Identity is left among them."""

    def __init__(self, region: Region) -> None:
        self.writes: list[Node] = []
        self.uses: Counter[Node] = Counter()
        self._positions: defaultdict[Node, set[int]] = defaultdict(set)
        self._find_checks(region)
        pending = [*_resolved(region.results, range(len(region.results))), *_checks(region)]
        while pending:
            edge = pending.pop()
            self.uses[edge.node] += 1
            pending += self._follow(edge)

    def positions(self, node: Node) -> list[int]:
        """The results of a branch, or the variables of a loop, that are needed."""
        return sorted(self._positions[node] - {_NO_RESULT})

    def operands(self, node: Node) -> list[Node]:
        """The nodes that this one reads, from within its regions too."""
        if not node.regions:
            return [edge.node for edge in node.inputs]
        edges = _always_needed(node)
        for position in self.positions(node):
            edges += _needed_for(node, position)
        return [edge.node for edge in edges]

    def _follow(self, edge: Edge) -> list[Edge]:
        node, first = edge.node, self.uses[edge.node] == 1
        if node.op == "Parameter":
            if node.payload is None:
                raise BrokenGraph(f"the node {node.name!r:.120} is read from outside its loop")
            return [node.payload] if first else []
        if not node.regions:
            return _resolved(node.inputs, range(len(node.inputs))) if first else []
        edges = _always_needed(node) if first else []
        if edge.position not in self._positions[node] and edge.position != _NO_RESULT:
            edges += _needed_for(node, edge.position)
        self._positions[node].add(edge.position)
        return edges

    def _find_checks(self, region: Region) -> list[Node]:
        """Returns the outer nodes that the region reaches, where the search goes on."""
        outer = []

        def before(node: Node) -> Iterator[Node]:
            if node.depth < region.depth:
                outer.append(node)
                return
            yield from (edge.node for edge in node.inputs)
            yield from node.controls
            for inner in node.regions:
                yield from self._find_checks(inner)

        region.checks = []
        for node in postorder([*region.controls, *(edge.node for edge in region.results)], before):
            if node.op == "Assert" and node.payload is None:
                # The rest are only for its message, so they need not be computed.
                node.inputs, node.payload = node.inputs[:1], node.inputs[1:]
            if node.depth == region.depth and (node.op == "Assert" or any(inner.checks for inner in node.regions)):
                region.checks.append(node)
            elif _WRITES.match(node.op) and node.inputs:
                self.writes.append(node)
        return outer


def _checks(region: Region) -> list[Edge]:
    return [Edge(node, _NO_RESULT) for node in region.checks]


def _always_needed(node: Node) -> list[Edge]:
    decisive = node.regions[0].results if node.op == "While" else node.inputs
    return _resolved(decisive, [0]) + [check for region in node.regions for check in _checks(region)]


def _needed_for(node: Node, position: int) -> list[Edge]:
    lists: Sequence[list[Edge]] = [region.results for region in node.regions]
    if node.op == "While":
        lists = [node.inputs, lists[1]]
    return [edge for edges in lists for edge in _resolved(edges, [position])]


def _resolved(edges: list[Edge], positions: Iterable[int]) -> list[Edge]:
    resolved = []
    for position in positions:
        if position >= len(edges):
            raise BrokenGraph("a branch or a loop has too few inputs or results")
        edges[position] = source(edges[position])
        resolved.append(edges[position])
    return resolved
