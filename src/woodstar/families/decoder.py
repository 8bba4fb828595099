"""A model's architecture: its settings, its tensors, and the graph over them."""

from collections.abc import Mapping
from dataclasses import dataclass

from woodstar.families.blocks import Weights, attention, experts, linear, mlp, norm, rotation, scaled
from woodstar.families.builder import Builder, Value
from woodstar.families.config import Config
from woodstar.families.tensors import EMBEDDING, OUTPUT, Shape


@dataclass(frozen=True)
class Architecture:
    """`experts` and `experts_used` are 0 in a dense model. `outputs` may exceed the vocabulary's size."""

    family: str
    context: int
    layers: int
    width: int
    outputs: int
    experts: int
    experts_used: int
    config: Config
    shapes: Mapping[str, Shape]  # of the weights that the graph uses

    def build(self, g: Builder) -> Value:
        """The logits of every token: [tokens, outputs]."""
        config = self.config
        values = {name: g.weight(name, *shape) for name, shape in self.shapes.items()}
        values.setdefault(OUTPUT, values[EMBEDDING])  # tied
        model = Weights(values)

        turn = rotation(g, config.rope)
        x = scaled(g.lookup(model[EMBEDDING], g.tokens), config.embedding_scale)
        for number, window in enumerate(config.windows):
            layer = Weights(values, f"blk.{number}.")
            attended = attention(g, norm(g, x, layer, "attn_norm", config), layer, config, turn, window)
            x = x + scaled(attended, config.residual_scale)
            feed_forward = mlp if "ffn_gate.weight" in layer else experts
            fed = feed_forward(g, norm(g, x, layer, "ffn_norm", config), layer, config)
            x = x + scaled(fed, config.residual_scale)
        logits = linear(g, norm(g, x, model, "output_norm", config), model, "output")
        return logits if config.logit_divisor == 1 else logits / config.logit_divisor
