"""Collects all that keeps a model from being imported, so that its owner learns of it at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xdsl.utils.exceptions import VerifyException

from woodstar.errors import WoodstarError


class Unsupported(WoodstarError):
    """A form of an op that has no lowering. The message is a clause, such as "mode 'wrap' is not supported"."""


class Problems:
    """A frontend goes on after a problem. It skips the nodes that depend on it, but still looks their types up."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._nodes: dict[tuple[str, str | None], dict[str, None]] = {}  # by op type and reason

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def missing(self, op_type: str, node: str) -> None:
        self._nodes.setdefault((op_type, None), {})[node] = None

    @contextmanager
    def at(self, op_type: str, node: str) -> Iterator[None]:
        """Record and swallow the refusal of one node."""
        try:
            yield
        except (WoodstarError, VerifyException, ValueError) as error:
            self._nodes.setdefault((op_type, str(error).rstrip(".")), {})[node] = None

    def check(self) -> None:
        if not self._nodes:
            return
        lines = [f"{self._path} has ops that Woodstar can't run:"]
        for (op_type, reason), nodes in sorted(self._nodes.items(), key=lambda item: item[0][0]):
            others = f" and {len(nodes) - 1:,} more" if len(nodes) > 1 else ""
            lines.append(f"  {op_type:.200} (node {next(iter(nodes))!r:.200}{others}): {reason or 'not supported'}")
        lines.append("You can define an op in a few lines of Python, and pass it with --ops FILE or ops=.")
        raise WoodstarError("\n".join(lines))
