"""Compares the graph that a pattern's function builds with a part of a model's."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from xdsl.ir import SSAValue

from woodstar.compiler.ir.core import Constant, Map, viewed
from woodstar.compiler.ir.op import Op, Setting
from woodstar.compiler.ir.types import element_of, shape_of
from woodstar.compiler.passes.editing import Operand, single_step

# What each of the pattern's values, seen through its views, stands for.
Match: TypeAlias = dict[SSAValue, Operand]

_COMMUTING = {"add", "mul", "min", "max", "and", "or", "xor", "equal", "not_equal"}


def matches(
    own: Operand, other: Operand, found: Match, leaves: Mapping[SSAValue, object], exact: bool
) -> Iterator[Match]:
    """Unless `exact`, only the kinds of ops and how they are connected count: no shapes, settings or constants."""
    if not isinstance(own, SSAValue):
        if not isinstance(other, SSAValue) and (not exact or repr(own) == repr(other)):
            yield found
        return
    if exact and not (isinstance(other, SSAValue) and _typed(own) == _typed(other)):
        return
    base, other_base = viewed(own), _viewed(other)
    if base in found:
        if _viewed(found[base]) == other_base:
            yield found | {base: other} if base is own and base in leaves else found
    elif base in leaves:
        yield found | {base: other}
    elif isinstance(other_base, SSAValue) and isinstance(op := base.owner, Op) and type(other_base.owner) is type(op):
        twin = other_base.owner
        is_alike = op.results.index(base) == twin.results.index(other_base)
        if is_alike and (not exact or (_typed(base) == _typed(other_base) and _settings(op) == _settings(twin))):
            for pairs in _pairings(op, twin):
                yield from _all_match(pairs, found | {base: other_base}, leaves, exact)


def _all_match(
    pairs: list[tuple[Operand, Operand]], found: Match, leaves: Mapping[SSAValue, object], exact: bool
) -> Iterator[Match]:
    if not pairs:
        yield found
        return
    for more in matches(*pairs[0], found, leaves, exact):
        yield from _all_match(pairs[1:], more, leaves, exact)


def _viewed(x: Operand) -> Operand:
    return viewed(x) if isinstance(x, SSAValue) else x


def _typed(x: SSAValue) -> object:
    return element_of(x), shape_of(x)


def _settings(op: Op) -> object:
    """With the defaults, and with an axis counted from the front."""
    if isinstance(op, Constant):
        return op.properties
    names = (name for name in dir(type(op)) if isinstance(getattr(type(op), name, None), Setting))
    settings = {name: repr(getattr(op, name)) for name in names}
    return settings | ({"axis": int(settings["axis"]) % len(shape_of(op.operands[0]))} if "axis" in settings else {})


def _pairings(op: Op, twin: Op) -> Iterator[list[tuple[Operand, Operand]]]:
    own: list[Operand] = [*op.operands]
    others: list[Operand] = [*twin.operands]
    function = ""
    if isinstance(op, Map) and isinstance(twin, Map):
        step, twin_step = single_step(op), single_step(twin)
        if not step or not twin_step or step[0] != twin_step[0]:
            return
        (function, own), others = step, twin_step[1]
    if len(own) == len(others):
        for order in [others, others[::-1]][: 1 + (function in _COMMUTING)]:
            yield list(zip(own, order, strict=True))
