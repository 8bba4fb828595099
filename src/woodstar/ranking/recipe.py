"""All that a compilation depends on, besides the model's files and this CPU's tuning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from woodstar.errors import WoodstarError
from woodstar.ranking.user_ops import Ops, run_file

if TYPE_CHECKING:
    from woodstar.compiler.patterns import Pattern

TABLE_TYPES = ("auto", "f16", "int8")


@dataclass(frozen=True)
class Recipe:
    ops: Ops = field(default_factory=dict)
    patterns: Sequence["Pattern"] = ()
    table_type: str = "auto"
    disabled_passes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.table_type, str) or self.table_type not in TABLE_TYPES:
            raise WoodstarError(f"table_type must be one of {', '.join(TABLE_TYPES)}, not {self.table_type!r:.80}.")

    @property
    def has_users_code(self) -> bool:
        """Nothing can tell whether that, or code that it calls, has changed."""
        return bool(self.ops or self.patterns)


def check_patterns(patterns: Any, where: str = "patterns") -> Sequence["Pattern"]:
    listed: list[Any] = list(patterns) if isinstance(patterns, Iterable) else [None]
    if listed:  # or a warm start would import the compiler
        from woodstar.compiler.patterns import Pattern

        if not all(isinstance(each, Pattern) for each in listed):
            raise WoodstarError(f"{where} must be a list of woodstar.Pattern, not {patterns!r:.80}.")
    return listed


def read_patterns(files: Iterable[str]) -> list["Pattern"]:
    """Runs each file, and takes its `PATTERNS`."""
    return [x for file in files for x in check_patterns(run_file(file, "PATTERNS"), f"PATTERNS in {file}")]
