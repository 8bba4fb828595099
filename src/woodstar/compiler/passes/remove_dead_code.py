"""Erase the ops whose results nothing uses. State is a value too, so no op has any other effect."""

from woodstar.compiler.ir.core import Entry


def remove_dead_code(entry: Entry) -> None:
    for op in reversed(entry.ops):
        if not any(result.uses for result in op.results):
            entry.block.erase_op(op)
