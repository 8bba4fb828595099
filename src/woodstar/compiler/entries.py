"""Compiles a ranking model's entries, and binds its weights. Unlike a language model's, these passes may round
differently than the graph would."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from woodstar.collector import collecting_seldom
from woodstar.compiler.costs import typical_cost
from woodstar.compiler.explanation import Explanation
from woodstar.compiler.ir.core import Entry
from woodstar.compiler.lowering import lower_entries
from woodstar.compiler.lowering.limits import apply_fits
from woodstar.compiler.lowering.strategy import Strategy
from woodstar.compiler.merging import prove_merging
from woodstar.compiler.passes import check_names
from woodstar.compiler.passes.fold_constants import fold_constants
from woodstar.compiler.passes.fuse_attention import fuse_attention
from woodstar.compiler.passes.fuse_bags import fuse_bags
from woodstar.compiler.passes.fuse_linears import fold_batch_norms, fuse_biases, pack_weights
from woodstar.compiler.passes.fuse_maps import fuse_maps
from woodstar.compiler.passes.fuse_padded_bags import fuse_padded_bags
from woodstar.compiler.passes.merge_bags import merge_bags
from woodstar.compiler.passes.merge_products import merge_products
from woodstar.compiler.passes.narrow_tables import encode_table, narrow_tables
from woodstar.compiler.passes.prepare_weights import prepare_weights
from woodstar.compiler.passes.remove_dead_code import remove_dead_code
from woodstar.compiler.passes.remove_redundant import remove_redundant
from woodstar.compiler.passes.share_subexpressions import share_subexpressions
from woodstar.compiler.passes.split_products import split_products
from woodstar.compiler.passes.unify_sizes import unify_sizes
from woodstar.compiler.patterns import Pattern
from woodstar.compiler.patterns.applying import Patterns
from woodstar.formats.blocks import Bytes
from woodstar.formats.extent import Extent
from woodstar.formats.signature import Merging
from woodstar.runtime import _native
from woodstar.runtime.plan import DTYPES, Plan, Weight
from woodstar.runtime.plan_file import encode_plan
from woodstar.runtime.selection import Choices, ProductShape
from woodstar.store.space import available_memory

Pass: TypeAlias = Callable[[Entry], list[str] | None]  # which may give its near misses
Values: TypeAlias = Mapping[str, Extent | NDArray[Any]]

_ALIGNMENT = 64
_STORED = DTYPES | {"f16": np.dtype(np.float16), "bf16": np.dtype(np.uint16)}

_FIRST: dict[str, Pass] = {
    "unify-sizes": unify_sizes,
    "remove-redundant": remove_redundant,
    "fold-constants": fold_constants,
    "share-subexpressions": share_subexpressions,
}
_BAGS: dict[str, Pass] = {"fuse-bags": fuse_bags}
_FUSIONS: dict[str, Pass] = {
    "fuse-padded-bags": fuse_padded_bags,
    "merge-bags": merge_bags,
    "fuse-attention": fuse_attention,
    "split-products": split_products,
    "fold-batch-norms": fold_batch_norms,
    "fuse-biases": fuse_biases,
    "merge-products": merge_products,
}
_LAST = ("pack-weights", "prepare-weights", "fuse-maps", "select-kernels", "generate-kernels", "partition")
RANKING_PASS_NAMES = ("remove-dead-code", *_FIRST, "match-patterns", *_BAGS, *_FUSIONS, *_LAST)


@dataclass(frozen=True)
class Compiled:
    """Some of the plan's weights are the outputs of `prepare`, a plan that reads only the model's own.

    Others are `narrowed`: tables in `table_type`, each with the name and the width of the model's own.
    """

    entries: Sequence[Entry]
    plan: Plan
    prepare: Plan | None
    merging: Mapping[str, Merging | None]  # by entry
    products: Sequence[ProductShape]
    table_type: str
    narrowed: Mapping[str, tuple[str, int]]

    def ir(self) -> str:
        return "\n".join(map(str, self.entries))

    def bind(self, values: Values) -> list[Extent | Bytes]:
        """The plan's weights, in order. Those that kernels can read where they are stay extents."""
        values = dict(values)
        for name, (original, width) in self.narrowed.items():
            table = value.read() if isinstance(value := values[original], Extent) else value
            values[name] = encode_table(original, table.reshape(-1, width), self.table_type)
        if self.prepare:
            (entry,) = self.prepare.entries
            weights = [
                x.read().reshape(-1).view(np.uint8) if isinstance(x, Extent) else x
                for x in _bound(self.prepare, values)
            ]
            program = _native.Program(encode_plan(self.prepare), weights)
            results = _native.Context(program, 1, most_bytes=available_memory()).call(entry.name, [])
            values |= {port.name: result for port, result in zip(entry.outputs, results, strict=True)}
        return _bound(self.plan, values)


class _Pipeline:
    def __init__(
        self, entries: Sequence[Entry], disabled: Collection[str], explanation: Explanation | None = None
    ) -> None:
        self._entries, self._disabled, self._explanation = entries, disabled, explanation

    def record(self, name: str, misses: Sequence[str] = ()) -> None:
        if self._explanation:
            self._explanation.record(name, self._entries, misses)

    def run(self, passes: Mapping[str, Pass]) -> None:
        for name in (name for name in passes if name not in self._disabled):
            misses = [miss for entry in self._entries for miss in passes[name](entry) or ()]
            # The next pass may ask who uses a value.
            for entry in self._entries if "remove-dead-code" not in self._disabled else ():
                remove_dead_code(entry)
            self.record(name, misses)

    def finish(self, tuned: Choices | None) -> Entry | None:
        """The passes after the fusions. Returns the entry `prepare`, if there is one."""
        self.run({"pack-weights": partial(pack_weights, tuned=tuned)})
        prepare = None
        if "prepare-weights" not in self._disabled:
            prepare = prepare_weights(self._entries)
            self.record("prepare-weights")
        # Earlier, it would join work on weights to work on a request.
        self.run({"fuse-maps": partial(fuse_maps, fits=apply_fits)})
        return prepare


@collecting_seldom()
def compile_entries(
    entries: Sequence[Entry],
    *,
    disabled_passes: Collection[str] = (),
    patterns: Sequence[Pattern] = (),
    table_type: str = "auto",
    tuned: Choices | None = None,
    explanation: Explanation | None = None,
) -> Compiled:
    """The passes edit the entries. An explanation is told what each does."""
    check_names(disabled_passes, RANKING_PASS_NAMES)
    partitions, generates, selects = (
        name not in disabled_passes for name in ("partition", "generate-kernels", "select-kernels")
    )
    strategy = Strategy(partitions, generates, (tuned or {}) if selects else None)

    def price(entry: Entry) -> int:
        alone = _Pipeline([entry], disabled_passes)
        alone.run(_BAGS | _FUSIONS)
        alone.finish(None)
        return typical_cost(entry.ops)

    pipeline, offered = _Pipeline(entries, disabled_passes, explanation), Patterns(patterns, price)
    pipeline.record("imported")
    pipeline.run(_FIRST | ({"match-patterns": offered.apply} if patterns else {}) | _BAGS)
    # Later passes bring ops that the proof would need rules for.
    merging = {entry.sym_name: prove_merging(entry) for entry in entries if "fuse-bags" not in disabled_passes}
    pipeline.run(_FUSIONS)
    narrowed = {} if table_type == "auto" else narrow_tables(entries, table_type)
    prepare = pipeline.finish(strategy.tuned)
    plan = lower_entries(entries, strategy)
    if explanation:
        explanation.conclude(offered.applied, strategy)
    before = lower_entries([prepare], Strategy()) if prepare else None
    return Compiled(entries, plan, before, merging, list(strategy.products), table_type, narrowed)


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
