"""Erase the ops whose results and symbols nothing uses. State is a value too, so only a check has any other effect."""

from xdsl.ir import Block, SSAValue

from woodstar.compiler.ir.core import Entry, Scope, block_ops, nested_ops, yielded
from woodstar.compiler.ir.op import Op


def remove_dead_code(entry: Entry) -> None:
    _sweep(entry.block, set(), set())


def _checks(op: Op) -> bool:
    return op.checks or (isinstance(op, Scope) and any(x.checks for block in op.blocks for x in nested_ops(block)))


def _sweep(block: Block, used: set[SSAValue], symbols: set[str]) -> None:
    used.update(yielded(block))
    for op in reversed(block_ops(block)):
        if used.isdisjoint(op.results) and symbols.isdisjoint(op.binds) and not _checks(op):
            block.erase_op(op, safe_erase=False)
            continue
        used.update(op.operands)
        symbols.update(op.symbols)
        for inner in op.blocks if isinstance(op, Scope) else ():
            _sweep(inner, used, symbols)
