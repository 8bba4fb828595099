"""The tiny models whose logits from transformers are kept in golden.npz."""

from pathlib import Path

import numpy as np

from tests.tiny_models import FAMILIES, VOCAB_SIZE, tiny_model

GOLDEN = Path(__file__).with_name("golden.npz")
DEFAULT_CONFIGS = Path(__file__).with_name("default_configs.json")

POSITIONS = 300
TOKENS = np.random.RandomState(0).randint(0, VOCAB_SIZE, POSITIONS)

# To stay small, the file keeps 12 logits of each position, in columns that move on from one position to the next.
_KEPT_COLUMNS = (np.arange(POSITIONS)[:, None] + np.arange(12) * 22) % VOCAB_SIZE


def kept(logits):
    return np.take_along_axis(logits, _KEPT_COLUMNS, axis=1)


LONG_TOKENS = np.random.RandomState(1).randint(0, VOCAB_SIZE, 32768)


def long_model():
    """Its queries are large, so that attention stays sharp among 32,768 positions."""
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 64}
    model = tiny_model("llama", **sizes, max_position_embeddings=len(LONG_TOKENS), rope_theta=1e6)
    for name, weight in model.weights.items():
        weight *= 3 if "q_proj" in name else 1
    return model


def kept_of_long(logits):
    """Evenly spread positions, the last among them."""
    return kept(logits[:: -(len(logits) // POSITIONS)][:POSITIONS])


_ORIGINAL = {"original_max_position_embeddings": 64}
_YARN = {"rope_type": "yarn", "factor": 16.0, **_ORIGINAL}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_ORIGINAL}
_WINDOW = {"use_sliding_window": True, "sliding_window": 37, "num_hidden_layers": 3}
_TYPES = ["sliding_attention", "full_attention", "sliding_attention"]
_ODD = {"vocab_size": 277, "hidden_size": 90, "intermediate_size": 77, "num_attention_heads": 9}
_LONG_ROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.3, 1.4, 2, 2.5], "long_factor": [1.2, 2, 3, 7, 9, 16]}
PHI3_LONG = {"rope_scaling": _LONG_ROPE, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 100}
_GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
_GEMMA4_LARGE = {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0, "attention_k_eq_v": True}
_DELTA_TYPES = ["full_attention", "linear_attention", "linear_attention"]

# Those that a GGUF file from llama.cpp's converter holds in full, and that llama.cpp runs as transformers does.
PLAIN_CASES = {
    **{family: (family, {}) for family in FAMILIES},
    "qwen3_moe": ("qwen3_moe", {"seed": 1}),  # with seed 0, two experts all but tie for one token
    "gpt_oss": ("gpt_oss", {"rope_scaling": {**_YARN, "truncate": True}}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "tie_word_embeddings": True}),
    "llama-odd-sizes": ("llama", {**_ODD, "num_key_value_heads": 3}),
    "llama-linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 2.5}}),
    "llama-llama3": ("llama", {"rope_scaling": _LLAMA3, "head_dim": 32}),
    "llama-yarn": ("llama", {"rope_scaling": _YARN}),
    "llama-rope-parameters": ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 750000.0}}),
    "llama-minicpm5": (
        "llama",
        {"hidden_size": 128, "num_attention_heads": 16, "head_dim": 128, "rope_theta": 5e6, "rms_norm_eps": 1e-6},
    ),
    "mixtral-odd-sizes": ("mixtral", {**_ODD, "num_key_value_heads": 1, "num_experts_per_tok": 5}),
    "granite-biases": ("granite", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "granitemoe-tied": ("granitemoe", {"attention_bias": True, "tie_word_embeddings": True, "num_experts_per_tok": 1}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": {**_YARN, "rope_theta": 2e4}, "tie_word_embeddings": True}),
    "qwen2-window-off": ("qwen2", {**_WINDOW, "use_sliding_window": False, "max_window_layers": 0}),
    "qwen3_moe-many-experts": (
        "qwen3_moe",
        {"num_experts": 70, "num_experts_per_tok": 11, "moe_intermediate_size": 9, "tie_word_embeddings": True},
    ),
    "phi3-long": ("phi3", {**PHI3_LONG, "tie_word_embeddings": True}),
    "phi3-short": ("phi3", {**PHI3_LONG, "original_max_position_embeddings": 512}),
    "gemma4-experts": (
        "gemma4",
        {**_GEMMA4_EXPERTS, **_GEMMA4_LARGE, "num_global_key_value_heads": 1, "tie_word_embeddings": True},
    ),
    "deepseek_v3-plain": (
        "deepseek_v3",
        {"q_lora_rank": None, "n_group": 1, "topk_group": 1, "norm_topk_prob": False, "rope_scaling": None},
    ),
}

# llama.cpp drops or ignores a setting of each of these. Their GGUF files state it under GGUF's key for it.
_STATED_CASES = {
    "llama-yarn-fields": (
        "llama",
        {"rope_scaling": {**_YARN, "attention_factor": 1.4, "beta_fast": 6, "beta_slow": 0.5, "truncate": False}},
    ),
    "mistral-window": ("mistral", {"sliding_window": 37, "head_dim": 20}),
    "mistral-layer-types": ("mistral", {**_WINDOW, "head_dim": 16, "layer_types": _TYPES}),
    "mixtral-window": ("mixtral", {"sliding_window": 130, "hidden_act": "gelu", "tie_word_embeddings": True}),
    "granite-head-size": ("granite", {"head_dim": 10}),
    "qwen2-window": ("qwen2", {**_WINDOW, "max_window_layers": 1, "head_dim": 12}),
    "qwen2-layer-types": ("qwen2", {**_WINDOW, "max_window_layers": 1, "layer_types": _TYPES}),
    "qwen2_moe-window": ("qwen2_moe", {**_WINDOW, "max_window_layers": 2, "norm_topk_prob": True, "qkv_bias": False}),
    "qwen2_moe-dense-layers": (
        "qwen2_moe",
        {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "tie_word_embeddings": True},
    ),
    "qwen3-window": ("qwen3", {**_WINDOW, "max_window_layers": 2, "attention_bias": True, "sliding_window": 2}),
    "qwen3_moe-window": (
        "qwen3_moe",
        {**_WINDOW, "max_window_layers": 1, "norm_topk_prob": False, "mlp_only_layers": [0], "attention_bias": True},
    ),
    "qwen3_moe-no-experts": ("qwen3_moe", {"num_experts": 0}),
    "olmoe-clip": (
        "olmoe",
        {"clip_qkv": 1.2, "norm_topk_prob": True, "attention_bias": True, "num_key_value_heads": 3},
    ),
    "olmoe-tied": ("olmoe", {"tie_word_embeddings": True, "rms_norm_eps": 0.01}),
    "smollm3-window": ("smollm3", {**_WINDOW, "no_rope_layers": [0, 1, 0], "attention_bias": True, "mlp_bias": True}),
    "phi3-window": ("phi3", {"sliding_window": 70, "head_dim": 20, "hidden_act": "gelu"}),
    "gemma3-fields": (
        "gemma3",
        {
            "query_pre_attn_scalar": 11,
            "attention_bias": True,
            "hidden_activation": "relu",
            "attn_logit_softcapping": 1.0,
        }
        | {"num_hidden_layers": 3, "layer_types": _TYPES, "rope_scaling": _YARN},
    ),
    "gpt_oss-untruncated": ("gpt_oss", {}),
    "gpt_oss-gate": (
        "gpt_oss",
        {
            "swiglu_limit": 1.5,
            "swiglu_alpha": 0.9,
            "attention_bias": False,
            "num_hidden_layers": 3,
            "hidden_act": "relu",
        }
        | {"layer_types": ["full_attention", *_TYPES[::2]], "rope_scaling": {"rope_type": "default"}},
    ),
    "deepseek_v3-halves": (
        "deepseek_v3",
        {"rope_interleave": False, "attention_bias": True, "rms_norm_eps": 0.02, "first_k_dense_replace": 0},
    ),
    "lfm2-biases": (
        "lfm2",
        {"conv_bias": True, "conv_L_cache": 5, "layer_types": None, "full_attn_idxs": [], "num_hidden_layers": 2}
        | {"block_auto_adjust_ff_dim": False, "tie_word_embeddings": True},
    ),
    "qwen3_5-odd-sizes": (
        "qwen3_5",
        {
            "linear_key_head_dim": 20,
            "linear_value_head_dim": 37,
            "linear_num_value_heads": 6,
            "linear_conv_kernel_dim": 2,
        }
        | {"num_hidden_layers": 3, "layer_types": _DELTA_TYPES, "attention_bias": True, "hidden_act": "gelu"}
        | {"rope_scaling": _YARN, "partial_rotary_factor": 0.5, "tie_word_embeddings": True},
    ),
}

# GGUF has no way to state these.
FOLDER_CASES = {
    "llama-yarn-mscale": ("llama", {"rope_scaling": {**_YARN, "mscale": 2.0, "mscale_all_dim": 0.5}}),
    "llama-yarn-implied-factor": ("llama", {"rope_scaling": {**_YARN, "factor": None, "mscale": 2.0}}),
    "llama-yarn-implied-length": ("llama", {"rope_scaling": {"type": "yarn", "factor": 4.0}}),
    "llama-top-level-length": ("llama", {"rope_scaling": _LLAMA3, "original_max_position_embeddings": 200}),
    "llama-unread-fields": ("llama", {"sliding_window": 37, "pretraining_tp": 2, "attention_dropout": 0.5}),
    "mixtral-alias": ("mixtral", {"num_experts": 5, "router_jitter_noise": 0.5}),
    "phi3-stated-factor": ("phi3", {**PHI3_LONG, "rope_scaling": {**_LONG_ROPE, "type": "su", "factor": 3.0}}),
    "gemma3-rope-by-kind": (
        "gemma3",
        {"num_hidden_layers": 2, "sliding_window_pattern": 2, "rope_scaling": None}
        | {"rope_parameters": {"full_attention": _LLAMA3, "sliding_attention": {"rope_type": "linear", "factor": 3.0}}},
    ),
    "gemma4-per-layer-config": (
        "gemma4",
        {"num_hidden_layers": 3, "layer_types": _TYPES, "num_kv_shared_layers": 1, "attention_bias": True}
        | {"per_layer_config": {str(n): {"head_dim": 24, "num_key_value_heads": 3} for n in (1, 2)}}
        | {"vocab_size_per_layer_input": 300, "rope_parameters": None},
    ),
    "deepseek_v3-mscale": (
        "deepseek_v3",
        {"rope_scaling": {**_YARN, "mscale": 2.0, "mscale_all_dim": 0.5}, "n_shared_experts": 0, "topk_group": 1},
    ),
}

MODEL_CASES = PLAIN_CASES | _STATED_CASES | FOLDER_CASES

ACTIVATION_CASES = {
    f"activation-{name}": ("llama", {"hidden_act": name, "num_hidden_layers": 1})
    for name in (
        *("swish", "gelu_python", "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"),
        *("gelu_10", "quick_gelu", "relu", "relu2", "relu6", "leaky_relu", "hardswish", "sigmoid", "tanh", "linear"),
    )
}
CASES = MODEL_CASES | ACTIVATION_CASES


def case_model(name):
    family, config = CASES[name]
    model = tiny_model(family, **config)
    if name in ACTIVATION_CASES:
        model.weights["model.layers.0.mlp.gate_proj.weight"][::2] *= 5  # past the bounds of those that clip
    return model
