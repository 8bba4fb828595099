"""Users' patterns: a subgraph, the conditions on it, and a quicker way to compute the same."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class Pattern:
    """`find` and `replace` take the builder and a tensor for each of `inputs`, and return one tensor.

    `inputs` has an example of each: a dtype and a shape, in which None is any size. A match needs only the same dtypes
    and numbers of axes. `when` takes the tensors of a match, and says whether to replace it. docs/ranking-speed.md has
    the rest.
    """

    find: Callable[..., Any]
    _: KW_ONLY
    replace: Callable[..., Any]
    inputs: Sequence[tuple[DTypeLike, Sequence[int | None]]]
    when: Callable[..., object] | None = None


def name_of(pattern: Pattern) -> str:
    return str(getattr(pattern.find, "__name__", "find"))
