"""Llama, and models of its form such as SmolLM2 and MiniCPM5."""

from woodstar.families.family import ATTENTION, MLP, Choices, Family, biases_if
from woodstar.families.fields import Fields


def _choices(config: Fields) -> Choices:
    return Choices(biases=biases_if(config, "attention_bias", ATTENTION) + biases_if(config, "mlp_bias", MLP))


LLAMA = Family(
    name="llama",
    architecture="llama",
    pairs="neighbours",
    defaults={
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
    },
    read_choices=_choices,
)
