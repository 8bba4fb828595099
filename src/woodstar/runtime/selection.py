"""Which kernel multiplies matrices of which shape: default rules, and what `woodstar tune` has measured."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

METHODS = ("tiled", "small", "blas")
# A product has a method for each class of its number of rows. The number stands for its class in a measurement.
ROW_CLASSES = {"1": 1, "2-7": 4, "8-63": 32, "64+": 256}

# A method for each class of rows, by the text of a product's shape.
Choices: TypeAlias = Mapping[str, Sequence[str]]


class ProductShape(NamedTuple):
    """The right matrix is a `weight`, or else computed and `plain` or `transposed`. A size of 0 varies."""

    kind: str
    depth: int
    columns: int
    stacked: bool = False

    def __str__(self) -> str:
        return f"{'stacked ' * self.stacked}{self.kind} {self.depth or 'k'} x {self.columns or 'n'}"


def choose(shape: ProductShape, tuned: Choices | None) -> Sequence[str]:
    """With None there is no selection at all. A weight is packed into panels unless a BLAS is to read it."""
    if tuned is None:
        return ("tiled",) * len(ROW_CLASSES)
    # Tall tiles need rows to fill them, and packing a transposed matrix needs rows to pay for it.
    few = "tiled" if shape.kind == "transposed" else "small"
    return tuned.get(str(shape), ("small", few, "tiled", "tiled"))


def describe(methods: Sequence[str]) -> str:
    rows: dict[str, list[str]] = {}
    for method, name in zip(methods, ROW_CLASSES, strict=True):
        rows.setdefault(method, []).append(name)
    return methods[0] if len(rows) == 1 else "; ".join(f"{x} for {', '.join(names)} rows" for x, names in rows.items())
