"""Turns a family's calls on a Builder into the entry `step`."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from woodstar.compiler.frontends.stateless import BlockBuilder, Node, ssa_of
from woodstar.compiler.ir.composites import (
    Attention,
    IsLong,
    Recall,
)
from woodstar.compiler.ir.core import Entry, Gather
from woodstar.compiler.ir.op import Op, Yield
from woodstar.compiler.ir.recurrences import Convolve, DeltaRule
from woodstar.compiler.ir.sizes import resolve, symbol
from woodstar.compiler.ir.types import (
    CacheLayout,
    CacheType,
    OffsetsType,
    StateType,
    TensorType,
    float_shape,
)
from woodstar.errors import WoodstarError
from woodstar.families.builder import Builder, Value
from woodstar.formats.checkpoint import Checkpoint


def import_llm(build: Callable[[Builder], Value], checkpoint: Checkpoint) -> ModuleOp:
    """step(tokens, positions, rows, offsets, caches...) -> (logits, caches...). `build` gives every token's logits."""
    builder = _StepBuilder(checkpoint)
    try:
        return ModuleOp([builder.finish(build(builder))])
    except VerifyException as error:
        raise WoodstarError(
            f"{checkpoint.path} has settings that contradict each other: {error}. Download or convert it again."
        ) from error


class _StepBuilder(BlockBuilder):
    """See `families.builder.Builder` for what the methods mean."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        per_token, per_row = (TensorType.of((symbol(name),), "i32") for name in ("tokens", "rows"))
        arguments = {"tokens": per_token, "positions": per_token, "rows": per_row, "offsets": OffsetsType()}
        super().__init__(checkpoint, arguments)
        tokens, self._positions, self._rows, self._offsets = self.block.args
        self._caches: list[SSAValue] = []
        self.tokens = Node(self, tokens)
        self.positions = self.reshape(Node(self, self._positions), 1)

    def finish(self, logits: Value) -> Entry:
        wanted = self.add(Gather(ssa_of(logits), self._rows))
        self.block.add_op(Yield(wanted.ssa, *self._caches))
        inputs = ("tokens", "positions", "rows")
        return Entry(regions=[Region(self.block)], sym_name="step", inputs=inputs, outputs=("logits",))

    def is_long(self, limit: int) -> Value:
        return self.add(IsLong(self._offsets, self._positions, limit=limit))

    def attention(
        self, q: Value, k: Value, v: Value, *, scale: float, window: int | None, sinks: Value | None = None
    ) -> Value:
        heads = resolve(float_shape(ssa_of(k), 3)[1], {})
        cache = self._new_state(CacheType(CacheLayout(heads, k.width, v.width, window or 0)), "cache")
        tensors = (ssa_of(x) for x in (q, k, v, sinks) if x is not None)
        return self._add_stateful(Attention(cache, self._offsets, *tensors, scale=float(scale)))

    def recall(self, q: Value, attended: Value, *, scale: float) -> Value:
        attention = ssa_of(attended).owner
        assert isinstance(attention, Attention)
        return self.add(Recall(attention.results[1], self._offsets, ssa_of(q), scale=float(scale)))

    def convolve(self, x: Value, taps: Value) -> Value:
        return self._add_stateful(
            Convolve(self._new_state(StateType(), "state"), self._offsets, ssa_of(x), ssa_of(taps))
        )

    def delta_rule(self, qkv: Value, decay: Value, strength: Value, *, key_heads: int, key_width: int) -> Value:
        operands = self._new_state(StateType(), "state"), self._offsets, *map(ssa_of, (qkv, decay, strength))
        return self._add_stateful(DeltaRule(*operands, key_heads=key_heads, key_width=key_width))

    def _new_state(self, type: Attribute, name: str) -> SSAValue:
        state = self.block.insert_arg(type, len(self.block.args))
        state.name_hint = name
        return state

    def _add_stateful(self, op: Op) -> Value:
        self._caches.append(op.results[1])
        return self.add(op)
