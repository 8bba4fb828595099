"""A model that is one attention call: a token's id picks its q, k and v, and its logits are what it attends to."""

import gguf
import numpy as np

from tests.runtime.harness import Draft, one_call_per_stage
from woodstar.runtime.plan import Cache, Call, Entry, Operand, Port, Space

IDS = 50
SCALE = 0.3


class AttentionModel:
    def __init__(self, heads=2, group=3, key_width=64, value_width=64, window=0, sinks=False, recalls=False):
        """One that `recalls` answers by a second call, which only reads the cache, for the rows that are wanted."""
        rng = np.random.default_rng(0)
        self.cache, self.group, self.width = (
            Cache(heads, key_width, value_width, window),
            group,
            heads * group * value_width,
        )
        shapes = [(heads * group, key_width), (heads, key_width), (heads, value_width)]
        self.q, self.k, self.v = (rng.standard_normal((IDS, *shape), np.float32) for shape in shapes)
        self.sinks, self.recalls = 3 * rng.standard_normal(heads * group, np.float32) if sinks else None, recalls

    def build(self):
        """The plan and its weights."""
        draft, calls, heads = Draft(), [], []
        for slot, table in enumerate((self.q, self.k, self.v)):
            inputs = draft.weight(table.reshape(IDS, -1)), Operand(Space.INPUT, 0, "i32", ("tokens",))
            calls.append(Call("gather", inputs, (Operand(Space.SLOT, slot, "f32", ("tokens", table[0].size)),)))
            heads.append(Operand(Space.SLOT, slot, "f32", ("tokens", *table.shape[1:])))
        attended = Operand(Space.SLOT, 3, "f32", ("tokens", self.q.shape[1], self.cache.value_width))
        sinks = () if self.sinks is None else (draft.weight(self.sinks), None)
        calls.append(Call("attention", (*heads, None, None, *sinks), (attended,), (0, SCALE, 0)))
        inputs = Operand(Space.SLOT, 3, "f32", ("tokens", self.width)), Operand(Space.INPUT, 2, "i32", ("rows",))
        calls.append(Call("gather", inputs, (Operand(Space.OUTPUT, 0, "f32", ("rows", self.width)),)))
        if self.recalls:
            rows, (_, *shape) = inputs[1], heads[0].shape
            queries = Operand(Space.SLOT, 0, "f32", ("tokens", self.q[0].size))
            calls[-1] = Call("gather", (queries, rows), (Operand(Space.SLOT, 4, "f32", ("rows", self.q[0].size)),))
            inputs = Operand(Space.SLOT, 4, "f32", ("rows", *shape)), *[None] * 5, rows
            answers = Operand(Space.OUTPUT, 0, "f32", ("rows", *attended.shape[1:]))
            calls.append(Call("attention", inputs, (answers,), (0, SCALE, 0)))
        ports = (
            Port("tokens", "i32", ("tokens",)),
            Port("positions", "i32", ("tokens",)),
            Port("rows", "i32", ("rows",)),
        )
        entry = Entry("step", ports, (Port("logits", "f32", ("rows", self.width)),), one_call_per_stage(*calls))
        return draft.encode(entry, (self.cache,)), draft.weight_bytes

    def expected(self, ids, kv_type="f32"):
        k, v = (
            as_stored(table[ids], kv_type).repeat(self.group, axis=1).transpose(1, 0, 2) for table in (self.k, self.v)
        )
        scores = self.q[ids].transpose(1, 0, 2).astype(float) @ k.transpose(0, 2, 1) * SCALE
        age = np.subtract.outer(np.arange(len(ids)), np.arange(len(ids)))
        weights = np.exp(scores) * ((age >= 0) & (age < (self.cache.window or len(ids))))
        totals = weights.sum(axis=2, keepdims=True) + (0 if self.sinks is None else np.exp(self.sinks)[:, None, None])
        return (weights @ v / totals).transpose(1, 0, 2).reshape(len(ids), -1)


def as_stored(values, kv_type):
    if kv_type != "q8_0":
        return values.astype({"f16": np.float16, "f32": np.float32}[kv_type]).astype(float)
    width, type = values.shape[-1], gguf.GGMLQuantizationType.Q8_0
    padded = np.pad(values, [(0, 0), (0, 0), (0, -width % 32)])
    return gguf.dequantize(gguf.quantize(padded, type), type)[..., :width].astype(float)


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, IDS, count).tolist()
