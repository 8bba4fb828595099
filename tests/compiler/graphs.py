"""Graphs over a Builder with weights drawn on demand: plain decoders, and seeded random ones."""

from pathlib import Path

import numpy as np

from woodstar.compiler.frontends.llm import import_llm
from woodstar.compiler.ir.core import Reduce
from woodstar.compiler.passes import optimize
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.checkpoint import Checkpoint, Tensor

VOCABULARY = 37


def row_sum(g, x):
    """A core op that no family needs, so the Builder has no method for it."""
    return g.add(Reduce(x.ssa, kind="sum"))


class Model:
    """`describe(g, weight)` builds the graph. `weight(name, *shape)` makes the tensor when it is first named."""

    def __init__(self, describe, matrix_type="f32"):
        self.checkpoint = Checkpoint(Path("made-up.gguf"), {}, {})
        self._describe = describe
        self._matrix_type = matrix_type
        self._random = np.random.default_rng(0)

    def build(self, g):
        def weight(name, *shape):
            if name not in self.checkpoint.tensors:
                self.checkpoint.tensors[name] = self._tensor(shape)
            return g.weight(name, *shape)

        return self._describe(g, weight)

    def module(self, disabled=()):
        module = import_llm(self.build, self.checkpoint)
        optimize(module, disabled=disabled)
        return module

    def _tensor(self, shape):
        values = self._random.standard_normal(shape, np.float32).reshape(-1, shape[-1])
        type = self._matrix_type if len(shape) > 1 else "f32"
        rows = _encode(values / np.float32(shape[-1] ** 0.5) if len(shape) > 1 else 1 + values / 4, type)
        return Tensor(shape, BLOCK_TYPES[type], lambda start, stop: rows[start:stop])


def _encode(values, type):
    if type != "q8_0":
        return values.astype({"f32": np.float32, "f16": np.float16}[type]).view(np.uint8)
    blocks = values.reshape(-1, 32)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    parts = [scales.astype(np.float16).view(np.uint8), np.rint(blocks / scales).astype(np.int8).view(np.uint8)]
    return np.concatenate(parts, axis=1).reshape(len(values), -1)


def decoder(layers, experts=0, width=32):
    """A llama with tied embeddings and 4 heads on 2; with `experts`, a Mixtral that picks two."""

    def describe(g, weight):
        head = width // 4
        angles = g.positions * g.constant(100 ** -np.linspace(0, 1, head // 2, dtype=np.float32))
        cos, sin = g.apply("cos", angles), g.apply("sin", angles)
        x = g.lookup(weight("token_embd.weight", VOCABULARY, width), g.tokens)
        for layer in range(layers):

            def own(name, *shape, layer=layer):
                return weight(f"blk.{layer}.{name}.weight", *shape)

            h = g.rms_norm(x, own("attn_norm", width), 1e-5)
            q, k, v = (
                g.reshape(g.linear(h, own(f"attn_{name}", heads * head, width)), heads, head)
                for name, heads in (("q", 4), ("k", 2), ("v", 2))
            )
            q, k = (g.rope(part, cos, sin, "neighbours") for part in (q, k))
            mixed = g.reshape(g.attention(q, k, v, scale=head**-0.5, window=None), width)
            x = x + g.linear(mixed, own("attn_output", width, width))
            h = g.rms_norm(x, own("ffn_norm", width), 1e-5)
            if experts:
                shares, chosen = g.top_k(g.softmax(g.linear(h, own("ffn_gate_inp", experts, width))), 2)
                gate, up = (
                    g.expert_linear(h, own(f"ffn_{n}_exps", experts, 96, width), chosen) for n in ("gate", "up")
                )
                down = g.expert_linear(g.apply("silu", gate) * up, own("ffn_down_exps", experts, width, 96), chosen)
                x = x + g.weighted_sum(down, shares / row_sum(g, shares))
            else:
                gate, up = (g.linear(h, own(f"ffn_{name}", 96, width)) for name in ("gate", "up"))
                x = x + g.linear(g.apply("silu", gate) * up, own("ffn_down", width, 96))
        x = g.rms_norm(x, weight("output_norm.weight", width), 1e-5)
        return g.linear(x, weight("token_embd.weight", VOCABULARY, width))

    return describe


def random_graph(seed, widths=(6, 16, 40)):
    """Values are reused, dropped and repeated at random, to give each pass its matches and its near misses."""
    return lambda g, weight: _RandomGraph(g, weight, np.random.default_rng(seed), widths).build()


class _RandomGraph:
    def __init__(self, g, weight, random, widths):
        self.g, self._weight, self.random, self.widths = g, weight, random, widths
        self.values = []  # with their widths

    def build(self):
        width = self.choose(self.widths)
        self.values.append((self.g.lookup(self.weight(VOCABULARY, width), self.g.tokens), width))
        moves = [self.linear] * 4 + [self.binary] * 4 + [self.unary] * 3
        moves += [self.norm, self.gated, self.folded, self.per_head, self.experts, self.attention]
        for _ in range(self.random.integers(4, 24)):
            self.values.append(self.choose(moves)(*self.pick()))
        outputs = [self.project(*value, VOCABULARY) for value in (self.values[-1], self.pick(), self.pick())]
        return outputs[0] + outputs[1] + outputs[2]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def pick(self, width=None):
        """Mostly a recent value."""
        fitting = [value for value in self.values if width in (None, value[1])]
        return fitting[-min(self.random.geometric(0.5), len(fitting))]

    def weight(self, *shape):
        return self._weight(f"w{self.random.integers(4)}_{'x'.join(map(str, shape))}", *shape)

    def constant(self, width):
        return self.g.constant(self.random.uniform(0.5, 1.5, width).astype(np.float32))

    def project(self, x, width, outputs):
        return self.g.linear(x, self.weight(outputs, width))

    def linear(self, x, width):
        outputs = self.choose(self.widths)
        return self.project(x, width, outputs), outputs

    def binary(self, x, width):
        other = self.choose(
            [
                lambda: self.pick(width)[0],
                lambda: self.project(*self.pick(), width),
                lambda: self.weight(width),
                lambda: self.g.apply("sigmoid", self.project(x, width, 1)),
                lambda: row_sum(self.g, x) / width,
                lambda: float(self.random.normal()),
            ]
        )()
        return self.choose([lambda: x + other, lambda: self.g.clip(x * other, -4.0, 4.0)])(), width

    def unary(self, x, width):
        function = self.choose(["silu", "sigmoid", "tanh", "relu", "gelu", "gelu_tanh", "cos", "sin"])
        return self.g.apply(function, x), width

    def norm(self, x, width):
        return self.g.rms_norm(x, self.weight(width), self.choose([1e-2, 1e-3])), width

    def gated(self, x, width):
        hidden = self.choose(self.widths)
        return self.g.apply("silu", self.project(x, width, hidden)) * self.project(x, width, hidden), hidden

    def folded(self, x, width):
        return x * self.g.apply("cos", self.constant(width) / 3.0 + self.constant(1)), width

    def per_head(self, x, width):
        heads = self.g.reshape(x, 2, width // 2)
        heads = self.choose([self.g.softmax, lambda h: self.norm(h, width // 2)[0]])(heads)
        return self.g.reshape(heads * self.choose([lambda: self.constant(width // 2), lambda: 2.0])(), width), width

    def experts(self, x, width):
        g, k, hidden = self.g, int(self.random.integers(1, 4)), self.choose(self.widths)
        shares, chosen = g.top_k(g.softmax(self.project(x, width, 5)), k)
        x = self.choose([lambda: x, lambda: self.norm(x, width)[0]])()
        gate, up = (g.expert_linear(x, self.weight(5, hidden, width), chosen) for _ in range(2))
        inner = g.apply("silu", gate) * up
        inner = self.choose(
            [lambda: inner, lambda: inner * g.reshape(shares, k, 1), lambda: inner * self.constant(1)]
        )()
        return g.weighted_sum(g.expert_linear(inner, self.weight(5, width, hidden), chosen), shares), width

    def attention(self, x, width):
        g, groups, sharing = self.g, self.choose([1, 2]), self.choose([1, 2])
        head, value_width = self.choose([(32, 32), (16, 32), (32, 64)])
        q, k, v = (
            g.reshape(self.project(x, width, heads * size), heads, size)
            for heads, size in ((groups * sharing, head), (groups, head), (groups, value_width))
        )
        angles = g.positions * self.constant(self.choose([head // 2, 3]))
        cos, sin = g.apply("cos", angles), g.apply("sin", angles)
        pairs = self.choose([("halves",) * 2, ("neighbours",) * 2, ("halves", "neighbours"), None])
        if pairs:
            q, k = g.rope(q, cos, sin, pairs[0]), g.rope(k, cos, sin, pairs[1])
        mixed = g.attention(q, k, v, scale=0.2, window=self.choose([None, 3]))
        width = groups * sharing * value_width
        return g.reshape(mixed, width), width
