"""A model's architecture: its settings, its tensors, and the graph over them."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from woodstar.families.blocks import scaled
from woodstar.families.builder import Builder, Value
from woodstar.families.config import Config
from woodstar.families.scope import Scope
from woodstar.families.survey import Survey
from woodstar.families.tensors import EMBEDDING, OUTPUT, Shape
from woodstar.runtime.plan import Cache, State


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
    kept: Sequence[Cache | State]  # what its layers keep of a sequence

    def build(self, g: Builder) -> Value:
        """The logits of every token: [tokens, outputs]."""
        return _logits(Scope(g, self.config, self.shapes), self.outputs)


class Needs(NamedTuple):
    shapes: dict[str, Shape]
    passed_over: Collection[str]  # tensors that a checkpoint may hold besides
    kept: Sequence[Cache | State]


def survey(config: Config, outputs: int, present: Container[str]) -> Needs:
    """`present` decides what is optional, such as biases, an output layer, and an MLP in place of experts."""
    notes = Survey()
    model = Scope(notes, config, present)
    _logits(model, outputs)
    return Needs(notes.shapes, model.passed_over, notes.kept)


def _logits(model: Scope, outputs: int) -> Value:
    g, config = model.g, model.config
    x = scaled(g.lookup(model.weight(EMBEDDING, outputs, config.width), g.tokens), config.embedding_scale)
    model.shared["outputs"] = outputs
    for number in range(config.layers):
        x = config.family.layer(replace(model, prefix=f"blk.{number}.", number=number), x)
    x = model.norm(x, config.family.output_norm)
    logits = model.biased(
        g.linear(x, model.weight(OUTPUT if OUTPUT in model else EMBEDDING, outputs, x.width)), "output"
    )
    if config.logit_divisor != 1:
        logits = logits / config.logit_divisor
    return g.apply("tanh", logits / config.logit_cap) * config.logit_cap if config.logit_cap else logits
