"""The families of encoders. They share a graph, and differ in their names for settings and tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from woodstar.families.activations import ACTIVATIONS
from woodstar.families.encoder import Encoder
from woodstar.families.fields import MAX_LAYERS, Fields


@dataclass(frozen=True, kw_only=True)
class EncoderFamily:
    prefix: str  # of its tensors' names, in a model that has a head
    defaults: Mapping[str, Any]  # what transformers takes for a field that config.json leaves out
    names: Mapping[str, str]  # for each of GGUF's tensors; {} stands for the layer
    own_keys: Mapping[str, str] = field(default_factory=dict)  # where its config.json differs from BERT's
    fixed: Mapping[str, Any] = field(default_factory=dict)  # whatever config.json says
    counts_from_padding: bool = False
    has_distance_bias: bool = False
    classifier_activation: str = "tanh"

    def read_config(self, name: str, stated: Mapping[str, Any], path: Path) -> Encoder:
        config = Fields({**self.defaults, **stated, **self.fixed}, path)

        def key(usual: str) -> str:
            return self.own_keys.get(usual, usual)

        for setting in "is_decoder", "add_cross_attention", "quantization_config", "auto_map":
            if config.get(setting):
                raise config.unsupported(setting, f"It runs {name} models as transformers' own encoder, unquantized.")
        config.choice("position_embedding_type", ("absolute",), "absolute")
        width, heads = config.integer(key("hidden_size")), config.integer(key("num_attention_heads"))
        if width % heads:
            raise config.invalid(key("num_attention_heads"), f"a divisor of the width, {width}")
        positions = config.integer("max_position_embeddings")
        return Encoder(
            family=name,
            layers=config.integer(key("num_hidden_layers"), most=MAX_LAYERS),
            width=width,
            heads=heads,
            mlp_width=config.integer(key("intermediate_size")),
            epsilon=config.number("layer_norm_eps", allow_zero=True),
            activation=config.choice(key("hidden_act"), ACTIVATIONS, "gelu"),
            ids=config.integer("vocab_size"),
            positions=positions,
            roles=config.integer("type_vocab_size", least=0),
            padding=config.integer("pad_token_id", least=0, most=positions - 2) if self.counts_from_padding else None,
            has_distance_bias=self.has_distance_bias,
        )


def _layer_names(stem: str, attention: tuple[str, ...], mlp: tuple[str, ...]) -> dict[str, str]:
    ours = "attn_q", "attn_k", "attn_v", "attn_output", "attn_output_norm", "ffn_up", "ffn_down", "layer_output_norm"
    return {name: f"{stem}.{{}}.{theirs}" for name, theirs in zip(ours, attention + mlp, strict=True)}


_MLP = "intermediate.dense", "output.dense", "output.LayerNorm"
_ATTENTION = "self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"

BERT = EncoderFamily(
    prefix="bert.",
    defaults={
        "vocab_size": 30522,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
    },
    names={
        "token_embd": "embeddings.word_embeddings",
        "position_embd": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "token_embd_norm": "embeddings.LayerNorm",
        **_layer_names("encoder.layer", tuple(f"attention.{name}" for name in _ATTENTION), _MLP),
        "cls": "pooler.dense",
        "cls.output": "classifier",
    },
)

ROBERTA = replace(
    BERT,
    prefix="roberta.",
    defaults={**BERT.defaults, "vocab_size": 50265, "pad_token_id": 1},
    names={**BERT.names, "cls": "classifier.dense", "cls.output": "classifier.out_proj"},
    counts_from_padding=True,
)

XLM_ROBERTA = replace(ROBERTA, defaults={**ROBERTA.defaults, "vocab_size": 30522})

MPNET = replace(
    ROBERTA,
    prefix="mpnet.",
    defaults={**BERT.defaults, "vocab_size": 30527},
    names={
        **ROBERTA.names,
        **_layer_names("encoder.layer", (*(f"attention.attn.{x}" for x in "qkvo"), "attention.LayerNorm"), _MLP),
        "attn_rel_b": "encoder.relative_attention_bias",
    },
    fixed={"type_vocab_size": 0, "pad_token_id": 1},
    has_distance_bias=True,
)

DISTILBERT = EncoderFamily(
    prefix="distilbert.",
    defaults={**BERT.defaults, "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072},
    names={
        **BERT.names,
        **_layer_names(
            "transformer.layer",
            (*(f"attention.{x}_lin" for x in ("q", "k", "v", "out")), "sa_layer_norm"),
            ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
        ),
        "cls": "pre_classifier",
    },
    own_keys={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
    },
    fixed={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
    classifier_activation="relu",
)

ENCODER_FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
}
