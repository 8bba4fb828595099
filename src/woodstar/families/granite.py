"""Granite: Llama with multipliers on the embedding, the attention scores, the residual branches and the logits."""

from dataclasses import replace

from woodstar.families.family import Choices
from woodstar.families.fields import Fields
from woodstar.families.llama import LLAMA


def multiplier_keys(config: Fields) -> dict[str, float]:
    return {
        "embedding_scale": config.number("embedding_multiplier", 1),
        "attention.scale": config.number("attention_multiplier", 1),
        "residual_scale": config.number("residual_multiplier", 1),
        "logit_scale": config.number("logits_scaling", 1),
    }


def _choices(config: Fields) -> Choices:
    return replace(LLAMA.read_choices(config), keys=multiplier_keys(config))


GRANITE = replace(
    LLAMA,
    name="granite",
    architecture="granite",
    fixed_keys={"rope.scaling.finetuned": (True,)},  # false switches RoPE off
    read_choices=_choices,
)
