"""How large a graph may be. A few functions that call each other can stand for any number of nodes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

MAX_NODES = 500_000  # with each call of a function replaced by its body
MAX_NESTING = 48  # of calls, branches and loops

# A list of nodes, after what stands for it if it may be met again, or else None.
Body: TypeAlias = tuple[Hashable, Sequence[Any]]


class TooLarge(Exception):
    """No one node is at fault, so it ends the import. The message is a clause about the model."""


def require_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise TooLarge(f"it has over {MAX_NODES:,} nodes, counting a function's at each call")


def require_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise TooLarge(f"its calls, branches and loops nest over {MAX_NESTING} deep, or a function is recursive")


class NodeCounter:
    """Counts a function's nodes once, so a graph is refused before it is expanded. `bodies_in` takes a node."""

    def __init__(self, bodies_in: Callable[[Any], Iterable[Body]]) -> None:
        self._bodies_in = bodies_in
        self._counts: dict[Hashable, int] = {}

    def count(self, body: Body, depth: int = 0) -> int:
        key, nodes = body
        if key in self._counts:
            return self._counts[key]
        require_depth(depth)
        require_nodes(total := len(nodes))
        for node in nodes:
            for inner in self._bodies_in(node):
                require_nodes(total := total + self.count(inner, depth + 1))
        if key is not None:
            self._counts[key] = total
        return total
