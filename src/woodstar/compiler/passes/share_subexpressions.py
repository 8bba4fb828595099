"""Compute equal ops once. An op in a branch or a loop may take the results of one outside, but never the reverse."""

from collections.abc import Hashable

from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from woodstar.compiler.ir.core import Entry, Map, Scope, block_ops
from woodstar.compiler.ir.op import Op


def share_subexpressions(entry: Entry) -> None:
    _share(entry.block, {})


def _share(block: Block, seen: dict[Hashable, Op]) -> None:
    for op in block_ops(block):
        if isinstance(op, Scope):
            for inner in op.blocks:
                _share(inner, dict(seen))
        elif isinstance(op, Map) or not op.regions:
            # As text, since 0.0 and -0.0 are equal, but not interchangeable.
            steps = repr(op.formula.steps) if isinstance(op, Map) else ""
            key = op.name, tuple(op.operands), frozenset(op.properties.items()), tuple(op.result_types), steps
            if (first := seen.setdefault(key, op)) is not op:
                Rewriter.replace_op(op, [], first.results)
