"""Compiles a ranking model's entries, and binds its weights. Unlike a language model's, these passes may round
differently than the graph would."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.explanation import Explanation
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.lowering import lower_entries
from woodstar.compiler.lowering.limits import apply_fits
from woodstar.compiler.merging import prove_merging
from woodstar.compiler.passes import check_names
from woodstar.compiler.passes.fold_constants import fold_constants
from woodstar.compiler.passes.fuse_bags import fuse_bags
from woodstar.compiler.passes.fuse_linears import fold_batch_norms, fuse_biases, pack_weights
from woodstar.compiler.passes.fuse_maps import fuse_maps
from woodstar.compiler.passes.merge_bags import merge_bags
from woodstar.compiler.passes.prepare_weights import prepare_weights
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.remove_redundant import remove_redundant
from woodstar.compiler.passes.share_subexpressions import share_subexpressions
from woodstar.compiler.passes.unify_sizes import unify_sizes
from woodstar.formats.blocks import Bytes
from woodstar.formats.extent import Extent
from woodstar.formats.signature import Merging
from woodstar.runtime import _native
from woodstar.runtime.plan import DTYPES, Plan, Weight
from woodstar.runtime.plan_file import encode_plan

Pass: TypeAlias = Callable[[Entry], list[str] | None]  # which may give its near misses
Values: TypeAlias = Mapping[str, Extent | NDArray[Any]]

_ALIGNMENT = 64
_STORED = DTYPES | {"f16": np.dtype(np.float16), "bf16": np.dtype(np.uint16)}

_BEFORE_PREPARING: dict[str, Pass] = {
    "unify-sizes": unify_sizes,
    "remove-redundant": remove_redundant,
    "fold-constants": fold_constants,
    "share-subexpressions": share_subexpressions,
    "fuse-bags": fuse_bags,
    "merge-bags": merge_bags,
    "fold-batch-norms": fold_batch_norms,
    "fuse-biases": fuse_biases,
    "pack-weights": pack_weights,
}
# Earlier, it would join work on weights to work on a request.
_AFTER_PREPARING: dict[str, Pass] = {"fuse-maps": partial(fuse_maps, fits=apply_fits)}
RANKING_PASS_NAMES = ("remove-dead-code", *_BEFORE_PREPARING, "prepare-weights", *_AFTER_PREPARING)


@dataclass(frozen=True)
class Compiled:
    """Some of the plan's weights are the outputs of `prepare`, a plan that reads only the model's own."""

    entries: Sequence[Entry]
    plan: Plan
    prepare: Plan | None
    merging: Mapping[str, Merging | None]  # by entry

    def ir(self) -> str:
        return "\n".join(map(str, self.entries))

    def bind(self, values: Values) -> list[Extent | Bytes]:
        """The plan's weights, in order. Those that kernels can read where they are stay extents."""
        if self.prepare:
            (entry,) = self.prepare.entries
            weights = [
                x.read().reshape(-1).view(np.uint8) if isinstance(x, Extent) else x
                for x in _bound(self.prepare, values)
            ]
            results = _native.Context(_native.Program(encode_plan(self.prepare), weights), 1).call(entry.name, [])
            values = {**values, **{port.name: result for port, result in zip(entry.outputs, results, strict=True)}}
        return _bound(self.plan, values)


def compile_entries(
    entries: Sequence[Entry], *, disabled_passes: Collection[str] = (), explanation: Explanation | None = None
) -> Compiled:
    """The passes edit the entries. An explanation is told what each does."""
    check_names(disabled_passes, RANKING_PASS_NAMES)
    merging: dict[str, Merging | None] = {}

    def record(name: str, misses: Sequence[str] = ()) -> None:
        if explanation:
            explanation.record(name, entries, misses)

    def run(passes: Mapping[str, Pass]) -> None:
        for name in (name for name in passes if name not in disabled_passes):
            misses = [miss for entry in entries for miss in passes[name](entry) or ()]
            # The next pass may ask who uses a value.
            for entry in entries if "remove-dead-code" not in disabled_passes else ():
                remove_dead_code(entry)
            record(name, misses)
            if name == "fuse-bags":  # later passes bring ops that the proof would need rules for
                merging.update((entry.sym_name, prove_merging(entry)) for entry in entries)

    record("imported")
    run(_BEFORE_PREPARING)
    prepare = None
    if "prepare-weights" not in disabled_passes:
        prepare = prepare_weights(entries)
        record("prepare-weights")
    run(_AFTER_PREPARING)
    return Compiled(entries, lower_entries(entries), lower_entries([prepare]) if prepare else None, merging)


def _bound(plan: Plan, values: Values) -> list[Extent | Bytes]:
    return [_as_kernels_read(weight, values[weight.name]) for weight in plan.weights]


def _as_kernels_read(weight: Weight, value: Extent | NDArray[Any]) -> Extent | Bytes:
    dtype = _STORED[weight.type]
    if isinstance(value, Extent):
        if np.dtype(value.dtype) == dtype and (weight.by_row or value.offset % dtype.itemsize == 0):
            return value
        value = value.read()
    if value.dtype == _STORED["bf16"] and weight.type == "f32":
        value = (value.astype(np.uint32) << 16).view(np.float32)
    room = np.empty(value.size * dtype.itemsize + _ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % _ALIGNMENT :][: len(room) - _ALIGNMENT]
    aligned.view(dtype)[:] = value.reshape(-1)
    return aligned
