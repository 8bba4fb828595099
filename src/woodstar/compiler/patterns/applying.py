"""Replace each match of a user's pattern, unless the built-in passes would make something cheaper of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product

from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Constant, Entry, Reshape, Weight, nested_ops, viewed
from woodstar.compiler.ir.op import Op
from woodstar.compiler.ir.scalar import Number
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.passes.editing import Editor, Operand
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.rewriting import Miss
from woodstar.compiler.patterns import Pattern, name_of
from woodstar.compiler.patterns.matching import Match, matches
from woodstar.compiler.patterns.tracing import Traced, applies, check_equal, trace, trace_example
from woodstar.errors import WoodstarError

_MOST_READINGS = 16  # of one place in the graph


@dataclass(frozen=True)
class _Offer:
    pattern: Pattern
    replacement: Traced
    cost: int
    saved: int


class Patterns:
    """`price` gives the cost of an entry after the built-in passes. `applied` has a line for each replacement."""

    def __init__(self, patterns: Sequence[Pattern], price: Callable[[Entry], int]) -> None:
        self._examples = {pattern: trace_example(pattern) for pattern in patterns}
        self._price = price
        self.applied: list[str] = []

    def apply(self, entry: Entry) -> list[str]:
        """From the results backwards, so that a match wins over any that lie inside it. Returns the near misses."""
        misses, unmatched = [], dict(self._examples)
        for op in reversed(list(nested_ops(entry.block))) if self._examples else ():
            offers = []
            for pattern in self._examples if op.parent and len(op.results) == 1 and not isinstance(op, Reshape) else ():
                try:
                    if not (offer := self._offer(pattern, op)):
                        continue
                    offers.append(offer)
                except Miss as miss:
                    misses.append(f"A match of the pattern {name_of(pattern)} stays, since {miss}.")
                unmatched.pop(pattern, None)
            if offers:
                best = max(offers, key=lambda offer: offer.saved)
                _inline(best.replacement, op)
                remove_dead_code(entry)
                share = best.cost / max(best.cost + best.saved, 1)
                self.applied.append(f"pattern {name_of(best.pattern)}: an estimated {share:.0%} of the time")
        return misses + [f"Nothing in {entry.sym_name} has the ops of the pattern {name_of(x)}." for x in unmatched]

    def _offer(self, pattern: Pattern, op: Op) -> _Offer | None:
        readings = list(islice(_readings(self._examples[pattern], op), _MOST_READINGS))
        for given in readings:
            try:
                original = trace(pattern, "find", given)
            except WoodstarError:  # it can't be built for these shapes
                continue
            known: Match = {**original.leaves}
            found = next(matches(viewed(original.result), op.result, known, original.leaves, True), None)
            if found is None:
                continue
            if _is_used_elsewhere([x for own, x in found.items() if own not in original.leaves], op):
                raise Miss("a value inside it has other users")
            if not applies(pattern, given):
                raise Miss("its condition does not hold")
            replacement = trace(pattern, "replace", given)
            check_equal(pattern, original, replacement)
            before, after = (self._price(each.entry.clone()) for each in (original, replacement))
            if after > before:
                raise Miss(f"it would take an estimated {after / max(before, 1):.2f} times as long as the built-in way")
            return _Offer(pattern, replacement, after, before - after)
        if readings:
            raise Miss("its shapes, axes or constants differ from the pattern's, or a setting such as take's wrap")
        return None


def _readings(example: Entry, op: Op) -> Iterator[tuple[Operand, ...]]:
    """What the pattern's inputs may be, if the ops that end in this one are the pattern's."""
    inputs = example.block.args
    for found in matches(example.returned[0], op.result, {}, dict.fromkeys(inputs), False):
        if all(own in found for own in inputs):
            yield from product(*(_views(found[own], own, Editor(op)) for own in inputs))


def _views(x: Operand, like: SSAValue, edit: Editor) -> list[Operand]:
    """Its forms with the example's element and number of axes: those that the model has, less any axes of size 1."""
    if not isinstance(x, SSAValue):
        return [x] * (not shape_of(like) and element_of(like) == (x.element if isinstance(x, Number) else "f32"))
    others = (
        use.operation.result
        for use in viewed(x).uses
        if isinstance(use.operation, Reshape) and not use.operation.checked
    )
    shapes = dict.fromkeys(
        tuple(size for axis, size in enumerate(shape) if axis not in dropped)
        for shape in map(shape_of, [x, viewed(x), *others])
        if len(shape) >= len(shape_of(like)) and element_of(x) == element_of(like)
        for dropped in combinations([i for i, size in enumerate(shape) if size == 1], len(shape) - len(shape_of(like)))
    )
    return [edit.reshape(x, shape) for shape in shapes]


def _is_used_elsewhere(inner: Sequence[Operand], root: Op) -> bool:
    ops = {x.owner for x in inner if isinstance(x, SSAValue) and not isinstance(x.owner, Constant)}

    def escapes(x: SSAValue) -> bool:
        users = (use.operation for use in x.uses)
        return any(escapes(user.result) if isinstance(user, Reshape) else user not in ops for user in users)

    return any(escapes(x) for op in ops if isinstance(op, Op) and op is not root for x in op.results)


def _inline(replacement: Traced, op: Op) -> None:
    edit = Editor(op)
    values = dict(replacement.leaves)
    for inner in replacement.entry.ops:
        if not isinstance(inner, Weight):
            edit.insert(inner.clone(values))
    op.result.replace_all_uses_with(edit.reshape(values[replacement.result], shape_of(op.result)))
