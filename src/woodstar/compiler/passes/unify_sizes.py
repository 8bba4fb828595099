"""Give one symbol to sizes that every run requires to be equal, and check that once, as early as it can be.

For inputs the executor does so, with a message that names both. A number that is read as a size, and that must not be
negative, becomes a dimension, so that the arithmetic that allowed for its sign folds away.
"""

from xdsl.ir import Block

from woodstar.compiler.ir.checks import NameSize, Require
from woodstar.compiler.ir.core import Entry, Scope, block_ops
from woodstar.compiler.ir.sizes import (
    MAX_DIMENSION,
    SIGNED,
    Polynomial,
    Size,
    is_negative,
    substitute,
    symbol,
    symbol_name,
    symbols_in,
)
from woodstar.compiler.ir.types import shape_of
from woodstar.compiler.passes.editing import Editor
from woodstar.compiler.passes.rewriting import Substitution, restate

_AS_DIMENSION = "size_of_"


def unify_sizes(entry: Entry) -> None:
    given = [name for x in entry.block.args for size in shape_of(x) for name in sorted(symbols_in([size]))]
    order = list(dict.fromkeys([*given, *(name for op in entry.ops for name in op.binds)]))
    found = _solve([op.zero for op in entry.ops if isinstance(op, Require)], order)
    known = Substitution()
    known.add({name: found[name] for name in given if name in found})
    known.retype(entry.block.args)
    for op in entry.ops:
        known.apply(op)
        for inner in op.blocks if isinstance(op, Scope) else ():
            _apply_within(inner, known)
        if own := {name: found[name] for name in op.binds if name in found}:
            restate(op, own)
            assert op.next_op is not None
            edit = Editor(op.next_op)
            for name, size in own.items():
                _check(edit, symbol(name), size)
            known.add(own)
        elif isinstance(op, Require) and op.zero == 0:
            entry.block.erase_op(op)


def _apply_within(block: Block, known: Substitution) -> None:
    for op in block_ops(block):
        known.apply(op)
        for inner in op.blocks if isinstance(op, Scope) else ():
            _apply_within(inner, known)


def _check(edit: Editor, old: Size, new: Size) -> None:
    if new != symbol(name := f"{_AS_DIMENSION}{old}"):
        edit.insert(Require(zero=old - new, message="The sizes must be equal, but are {} and {}.", shown=(new, old)))
        return
    message = f"A size must be from 0 to {MAX_DIMENSION:,}, but one is {{}}."
    edit.insert(Require(zero=old // (MAX_DIMENSION + 1), message=message, shown=(old,)))
    edit.insert(NameSize(value=old, binds=(name,)))


def _solve(zeros: list[Size], order: list[str]) -> dict[str, Size]:
    """For each symbol that another can stand for, the earliest such."""
    required = set(zeros)
    found: dict[str, Size] = {
        name: symbol(_AS_DIMENSION + name)
        for name in order
        if name.startswith(SIGNED) and is_negative(symbol(name)) in required
    }
    places = {prefix + name: place for place, name in enumerate(order) for prefix in ("", _AS_DIMENSION)}
    pending, merged = [substitute(zero, found) for zero in zeros], dict[str, Size]()

    def root(size: Size) -> Size:
        while (name := symbol_name(size)) in merged:
            size = merged[name]
        return size

    while True:
        count = len(merged)
        for zero in pending:
            names = {str(root(symbol(name))) for name in _equated(zero)}
            # A signed symbol can't stand for a dimension, whose bounds other sizes have relied on.
            if len(names) == 2 and not any(name.startswith(SIGNED) for name in names):
                first, second = sorted(names, key=places.__getitem__)
                merged[second] = symbol(first)
        roots = {name: root(size) for name, size in merged.items()}
        if len(merged) == count:
            return roots | {name: root(size) for name, size in found.items()}
        pending = [new for zero in pending if (new := substitute(zero, roots)) != 0]


def _equated(zero: Size) -> tuple[str, ...]:
    """The two symbols, if it is a multiple of their difference."""
    match zero:
        case Polynomial((((a,), factor), ((b,), other))) if factor == -other and zero.symbols == {a, b}:
            return a, b
    return ()
