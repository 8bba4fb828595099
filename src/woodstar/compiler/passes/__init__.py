"""The passes of language models, in order. Each may be switched off, and none changes a bit of any result."""

from collections.abc import Callable, Collection

from xdsl.dialects.builtin import ModuleOp

from woodstar.compiler.ir.core import Entry, entries
from woodstar.compiler.passes.fold_constants import fold_constants
from woodstar.compiler.passes.fuse_epilogues import fuse_epilogues
from woodstar.compiler.passes.fuse_maps import fuse_maps
from woodstar.compiler.passes.fuse_norms import fuse_norms
from woodstar.compiler.passes.fuse_rope import fuse_rope
from woodstar.compiler.passes.merge_dots import merge_dots
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.share_subexpressions import share_subexpressions
from woodstar.compiler.passes.sink_rows import sink_rows
from woodstar.errors import WoodstarError

PASSES: dict[str, Callable[[Entry], None]] = {
    "fold-constants": fold_constants,
    "share-subexpressions": share_subexpressions,
    # Before the passes that ask who uses a value.
    "remove-dead-code": remove_dead_code,
    "sink-rows": sink_rows,
    "fuse-maps": fuse_maps,
    "fuse-epilogues": fuse_epilogues,
    "merge-dots": merge_dots,
    # After merging, which leaves a norm with one user where it had three.
    "fuse-norms": fuse_norms,
    "fuse-rope": fuse_rope,
}
PASS_NAMES = tuple(PASSES)


def check_names(names: Collection[str], passes: Collection[str]) -> None:
    for name in names:
        if name not in passes:
            raise WoodstarError(f"There is no pass named {name!r}. Choose from: {', '.join(passes)}.")


def optimize(module: ModuleOp, *, disabled: Collection[str] = ()) -> None:
    check_names(disabled, PASSES)
    for entry in entries(module):
        for name, run in PASSES.items():
            if name not in disabled:
                run(entry)
    module.verify()
