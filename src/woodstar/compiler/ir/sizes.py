"""Sizes are polynomials over symbols. Each has one form, so sizes that are `==` are always equal.

A symbol stands for a dimension, from 0 to MAX_DIMENSION, unless its name starts with SIGNED: then it is any int64. What
is no polynomial, such as `min(n, 4)`, takes a symbol's place as an `Applied`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self, TypeAlias

MAX_DIMENSION = 2**31 - 1
SIGNED = "int_"

# Sorted symbols and their coefficient: (("rows", "tokens"), 2) is 2 * rows * tokens.
Term: TypeAlias = tuple[tuple[str, ...], int]


class Applied(str):
    """A function of sizes. It is its own text, so it sorts, hashes and prints like a symbol's name."""

    function: str
    operands: tuple[Size, ...]
    bounds: tuple[int, int]

    @classmethod
    def of(cls, function: str, operands: Iterable[Size], bounds: tuple[int, int]) -> Self:
        operands = tuple(operands)
        applied = cls(f"{function}({', '.join(map(str, operands))})")
        applied.function, applied.operands, applied.bounds = function, operands, bounds
        return applied


@dataclass(frozen=True)
class Polynomial:
    """A size that is known only at run time. Arithmetic that leaves no symbol gives a plain int."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        if other == 1:
            return self
        return _collect((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in _terms(other))

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other) if isinstance(other, int | Polynomial) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        products = (
            [*symbols] if factor == 1 and symbols else [str(factor), *symbols] for symbols, factor in self.terms
        )
        return " + ".join(" * ".join(factors) for factors in products)

    @cached_property
    def symbols(self) -> frozenset[str]:
        atoms = {atom for symbols, _ in self.terms for atom in symbols}
        return frozenset().union(*(symbols_in(x.operands) if isinstance(x, Applied) else {x} for x in atoms))


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def symbol_name(size: Size) -> str | None:
    """The name, if the size is a bare symbol."""
    atom = _atom(size)
    return None if isinstance(atom, Applied) else atom


def symbols_in(sizes: Iterable[Size]) -> frozenset[str]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Polynomial)))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def bounds(size: Size) -> tuple[int, int]:
    """Two numbers that it always lies between."""
    lowest = highest = 0
    for atoms, factor in _terms(size):
        low = high = factor
        for atom in atoms:
            ends = atom.bounds if isinstance(atom, Applied) else _symbol_bounds(atom)
            corners = [a * b for a in (low, high) for b in ends]
            low, high = min(corners), max(corners)
        lowest, highest = lowest + low, highest + high
    return lowest, highest


def least(a: Size, b: Size) -> Size:
    return _extreme("min", min, a, b)


def greatest(a: Size, b: Size) -> Size:
    return _extreme("max", max, a, b)


def is_negative(size: Size) -> Size:
    """1 or 0."""
    return -greatest(least(size, 0), -1)


def floor_divide(a: Size, b: Size) -> Size:
    """`4 * n // n` is 4 even where n is 0, which is what lets a reshape with -1 take an empty batch."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if isinstance(b, int):
        whole = _collect((atoms, factor // b) for atoms, factor in _terms(a) if factor % b == 0)
        rest = a - whole * b
        low, high = sorted(end // b for end in bounds(rest))
        return whole + (low if low == high else symbol(Applied.of("div", (rest, b), (low, high))))
    (divisor_atoms, divisor), quotient = b.terms[0], []
    for atoms, factor in _terms(a):
        if factor % divisor == 0 and Counter(divisor_atoms) <= Counter(atoms):
            quotient.append((tuple((Counter(atoms) - Counter(divisor_atoms)).elements()), factor // divisor))
    if (exact := _collect(quotient)) * b == a:
        return exact
    largest = max(map(abs, bounds(a)))
    lowest = 0 if min(*bounds(a), *bounds(b)) >= 0 else -largest
    return symbol(Applied.of("div", (a, b), (lowest, largest)))


def broadcast_size(*sizes: Size) -> Size:
    """The one among them that is not 1, if there is one. Whoever broadcasts must check that the others fit."""
    members: set[Size] = set()
    for size in sizes:
        atom = _atom(size)
        members.update(atom.operands if isinstance(atom, Applied) and atom.function == "broadcast" else (size,))
    members.discard(1)
    if len(members) <= 1:
        return members.pop() if members else 1
    fixed = [size for size in members if isinstance(size, int)]
    return fixed[0] if fixed else symbol(Applied.of("broadcast", sorted(members, key=str), (0, MAX_DIMENSION)))


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "min": least,
    "max": greatest,
    "div": floor_divide,
    "broadcast": broadcast_size,
}


def resolve(size: Size, values: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    return sum(factor * prod(_resolve_atom(atom, values) for atom in atoms) for atoms, factor in size.terms)


def _resolve_atom(atom: str, values: Mapping[str, int]) -> int:
    if isinstance(atom, Applied):
        return resolve(FUNCTIONS[atom.function](*(resolve(size, values) for size in atom.operands)), values)
    return values[atom]


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """With these sizes in the place of some symbols."""
    if isinstance(size, int) or not any(name in values for name in size.symbols):
        return size
    return sum(factor * product(_substitute_atom(atom, values) for atom in atoms) for atoms, factor in size.terms)


def _substitute_atom(atom: str, values: Mapping[str, Size]) -> Size:
    if not isinstance(atom, Applied):
        return values.get(atom, symbol(atom))
    operands = [substitute(size, values) for size in atom.operands]
    if atom.function == "div" and operands[1] == 0:  # which fails the run that gets there
        return symbol(Applied.of("div", operands, atom.bounds))
    return FUNCTIONS[atom.function](*operands)


def _symbol_bounds(name: str) -> tuple[int, int]:
    return (-(2**63), 2**63 - 1) if name.startswith(SIGNED) else (0, MAX_DIMENSION)


def _extreme(name: str, choose: Callable[[int, int], int], a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return choose(a, b)
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (high <= 0) == (name == "min") else b
    for outer, other in (a, b), (b, a):
        if isinstance(atom := _atom(outer), Applied) and other in atom.operands and atom.function in ("min", "max"):
            return outer if atom.function == name else other
    low, high = map(choose, bounds(a), bounds(b))
    return symbol(Applied.of(name, sorted((a, b), key=str), (low, high)))


def _atom(size: Size) -> str | None:
    match _terms(size):
        case [((atom,), 1)]:
            return atom
    return None


def _terms(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collect(terms: Iterable[Term]) -> Size:
    factors: dict[tuple[str, ...], int] = {}
    for symbols, factor in terms:
        factors[symbols] = factors.get(symbols, 0) + factor
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    return Polynomial(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)
