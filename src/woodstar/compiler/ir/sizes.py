"""Sizes are polynomials over symbols. Each has one form, so `==` tells whether two sizes are always equal."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

Size: TypeAlias = "int | Polynomial"
Shape: TypeAlias = tuple[Size, ...]

# Sorted symbols and their coefficient: (("rows", "tokens"), 2) is 2 * rows * tokens.
Term: TypeAlias = tuple[tuple[str, ...], int]


@dataclass(frozen=True)
class Polynomial:
    """Made by `symbol` and arithmetic. A result without symbols is a plain int, never a Polynomial."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: Size) -> Size:
        return _collect((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in _terms(other))

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        products = (
            [*symbols] if factor == 1 and symbols else [str(factor), *symbols] for symbols, factor in self.terms
        )
        return " + ".join(" * ".join(factors) for factors in products)


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def symbol_name(size: Size) -> str | None:
    """The name, if the size is a bare symbol."""
    match _terms(size):
        case [((name,), 1)]:
            return name
    return None


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def resolve(size: Size, values: Mapping[str, int]) -> int:
    return sum(factor * prod(values[name] for name in symbols) for symbols, factor in _terms(size))


def _terms(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collect(terms: Iterable[Term]) -> Size:
    factors: Counter[tuple[str, ...]] = Counter()
    for symbols, factor in terms:
        factors[symbols] += factor
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    return Polynomial(tuple(kept)) if kept and kept[0][0] else factors[()]
