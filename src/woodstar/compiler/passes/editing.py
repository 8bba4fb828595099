"""Small edits that several passes make."""

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter


def used_only_by(value: SSAValue, user: Operation) -> bool:
    """And in the user's own block, since what moved into a loop would be computed again and again."""
    return value.owner.parent is user.parent and all(use.operation is user for use in value.uses)


def fuse(op: Operation, fused: Operation, *absorbed: Operation) -> None:
    """Put `fused` in the place of `op`, and erase the ops that only `op` used."""
    Rewriter.replace_op(op, fused)
    for old in dict.fromkeys(absorbed):
        Rewriter.erase_op(old)
