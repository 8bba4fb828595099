"""For `tiny_models`: the families that differ much from Llama, and what llama.cpp's converter makes of them."""

import re

import gguf
import numpy as np

_YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 64}
_SLIDING, _FULL = "sliding_attention", "full_attention"
_GEMMA = {"head_dim": 32, "sliding_window": 37, "final_logit_softcapping": 3.0}
_GEMMA4 = {**_GEMMA, "num_hidden_layers": 4, "layer_types": [_SLIDING, _FULL] * 2, "global_head_dim": 64}
_GEMMA4 |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
_GEMMA4["rope_parameters"] = {
    _SLIDING: {"rope_type": "default", "rope_theta": 90.0},
    _FULL: {"rope_type": "proportional", "rope_theta": 750.0, "partial_rotary_factor": 0.375},
}
_DELTA = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_DELTA |= {"linear_conv_kernel_dim": 4, "head_dim": 32, "full_attention_interval": 2, "partial_rotary_factor": 0.25}

# As `tiny_models._FAMILIES`.
FAMILIES = {
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "phi3": ("phi3", {}),
    "gemma3": (
        "gemma3",
        {**_GEMMA, "num_hidden_layers": 6, "query_pre_attn_scalar": 32, "rope_local_base_freq": 90.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}},
    ),
    "gemma4": ("gemma4", {**_GEMMA4, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 263}),
    "gemma4_unified": (
        "gemma4",
        {**_GEMMA4, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    "gpt_oss": (
        "gpt-oss",
        {"head_dim": 32, "sliding_window": 37, "num_local_experts": 5, "num_experts_per_tok": 2, "attention_bias": True}
        | {"intermediate_size": 64, "rope_scaling": {**_YARN, "truncate": False}},
    ),
    "deepseek_v3": (
        "deepseek2",
        {"num_key_value_heads": 6, "q_lora_rank": 64, "kv_lora_rank": 64, "rms_norm_eps": 1e-6}
        | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 48, "first_k_dense_replace": 1}
        | {"n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 4, "topk_group": 2, "n_shared_experts": 2}
        | {"moe_intermediate_size": 32, "routed_scaling_factor": 1.7, "norm_topk_prob": True}
        | {"rope_scaling": {**_YARN, "mscale": 0.8, "mscale_all_dim": 0.8}},
    ),
    "lfm2": (
        "lfm2",
        {"num_hidden_layers": 3, "layer_types": ["conv", _FULL, "conv"], "conv_L_cache": 3, "norm_eps": 0.01}
        | {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.1, "block_multiple_of": 32},
    ),
    "qwen3_5": ("qwen35", {**_DELTA, "num_hidden_layers": 3}),
    "qwen3_5_moe": (
        "qwen35moe",
        {**_DELTA, "num_experts": 7, "num_experts_per_tok": 3, "linear_num_value_heads": 2}
        | {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 128},
    ),
}
_ARCHITECTURES = {name: arch for arch, name in gguf.MODEL_ARCH_NAMES.items()}


def model_type(family):
    """Without its ending, each of these is a multimodal model's."""
    return f"{family}_text" if family.startswith(("gemma", "qwen3_5")) else family


def distribution(family, name, shape):
    """The mean and spread of a tensor, where the usual ones would hide a wrong graph."""
    is_gain = re.search(r"norm(_[12])?\.weight$", name)
    if is_gain and family in ("gemma3", "qwen3_5", "qwen3_5_moe") and "linear_attn" not in name:
        return 0, 0.3  # 1 is added
    if is_gain or name.endswith(("scale", "scalar")):
        return 1, 0.3
    if "router.proj" in name:
        return 0, 1.3  # its input is divided by the square root of the width
    if name.endswith("A_log"):
        return -2.5, 1.5  # some heads remember for hundreds of tokens
    if name.endswith(("_bias", "sinks")):
        return 0, 0.1 if "correction" in name else 1
    if family == "gpt_oss" and name.endswith("_proj"):
        return 0, (4 if "gate_up" in name else 0.2) / np.sqrt(shape[1])  # some gates pass the limit
    return (0, 0.12) if family.startswith("gemma") and "embed_tokens" in name else None


# The weights


def _is_sliding(config, number):
    if config["model_type"].startswith("gemma4") and number == config["num_hidden_layers"] - 1:
        return False
    if config.get("layer_types"):
        return config["layer_types"][number] == _SLIDING
    if config["model_type"] == "smollm3":
        return bool(config.get("use_sliding_window")) and not config["no_rope_layers"][number]
    period = {"gemma3": config.get("sliding_window_pattern", 6), "gpt_oss": 2}.get(config["model_type"])
    return not period or (number + 1) % period != 0


def _is_recurrent(config, number):
    if config.get("layer_types"):
        return config["layer_types"][number] != _FULL
    if config["model_type"] == "lfm2":
        return number not in config["full_attn_idxs"]
    return (number + 1) % config["full_attention_interval"] != 0


def _is_shared(config, number):
    return number >= config["num_hidden_layers"] - config["num_kv_shared_layers"]


def _gemma4_heads(config, number):
    """The KV heads and their size."""
    own = config.get("per_layer_config", {}).get(str(number))
    if own or _is_sliding(config, number):
        return (own or config)["num_key_value_heads"], (own or config)["head_dim"]
    return config.get("num_global_key_value_heads", config["num_key_value_heads"]), config["global_head_dim"]


def _lfm2_hidden(config):
    if not config["block_auto_adjust_ff_dim"]:
        return config["intermediate_size"]
    hidden = int(config["block_ffn_dim_multiplier"] * int(2 * config["intermediate_size"] / 3))
    return hidden + -hidden % config["block_multiple_of"]


def _delta_sizes(config):
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    return keys, config["linear_num_value_heads"] * config["linear_value_head_dim"]


class _Layer:
    """Edits the shapes that a layer would have in Llama."""

    def __init__(self, shapes, number):
        self.shapes, self.prefix = shapes, f"model.layers.{number}."

    def drop(self, *starts):
        for name in [name for name in self.shapes if name.startswith(tuple(self.prefix + x for x in starts))]:
            del self.shapes[name]

    def add(self, name, *shape):
        self.shapes[self.prefix + name] = shape

    def linear(self, name, rows, columns, bias=False):
        self.add(f"{name}.weight", rows, columns)
        if bias:
            self.add(f"{name}.bias", rows)

    def norms(self, width, *names):
        for name in names:
            self.add(f"{name}.weight", width)

    def mlp(self, stem, hidden, width, names=("gate_proj", "up_proj", "down_proj")):
        for name, shape in zip(names, [(hidden, width), (hidden, width), (width, hidden)], strict=True):
            self.linear(f"{stem}.{name}", *shape)


def _phi3(layer, config, number, width):
    rows = sum(layer.shapes[f"{layer.prefix}self_attn.{x}_proj.weight"][0] for x in "qkv")
    layer.drop("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up")
    layer.linear("self_attn.qkv_proj", rows, width)
    layer.linear("mlp.gate_up_proj", 2 * config["intermediate_size"], width)


def _gemma3(layer, config, number, width):
    layer.norms(width, "pre_feedforward_layernorm", "post_feedforward_layernorm")


def _gemma4(layer, config, number, width):
    _gemma3(layer, config, number, width)
    (kv_heads, size), bias = _gemma4_heads(config, number), config.get("attention_bias")
    layer.drop("self_attn.")
    layer.linear("self_attn.q_proj", config["num_attention_heads"] * size, width, bias)
    layer.linear("self_attn.o_proj", width, config["num_attention_heads"] * size, bias)
    layer.norms(size, "self_attn.q_norm")
    if not _is_shared(config, number):
        layer.norms(size, "self_attn.k_norm")
        for name in "k" if config.get("attention_k_eq_v") and not _is_sliding(config, number) else "kv":
            layer.linear(f"self_attn.{name}_proj", kv_heads * size, width, bias)
    elif config["use_double_wide_mlp"]:
        layer.mlp("mlp", 2 * config["intermediate_size"], width)
    layer.add("layer_scalar", 1)
    if own := config["hidden_size_per_layer_input"]:
        layer.linear("per_layer_input_gate", own, width)
        layer.linear("per_layer_projection", width, own)
        layer.norms(width, "post_per_layer_input_norm")
        total = own * config["num_hidden_layers"]
        layer.shapes["model.embed_tokens_per_layer.weight"] = config["vocab_size_per_layer_input"], total
        layer.shapes["model.per_layer_model_projection.weight"] = total, width
        layer.shapes["model.per_layer_projection_norm.weight"] = (own,)
    if config.get("enable_moe_block"):
        count, hidden = config["num_experts"], config["moe_intermediate_size"]
        layer.linear("router.proj", count, width)
        layer.add("router.scale", width)
        layer.add("router.per_expert_scale", count)
        layer.add("experts.gate_up_proj", count, 2 * hidden, width)
        layer.add("experts.down_proj", count, width, hidden)
        layer.norms(
            width, "pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2"
        )


def _gpt_oss(layer, config, number, width):
    count, hidden = config["num_local_experts"], config["intermediate_size"]
    layer.drop("mlp.")
    layer.add("self_attn.sinks", config["num_attention_heads"])
    layer.linear("mlp.router", count, width, bias=True)
    for name, inputs, outputs in ("gate_up_proj", width, 2 * hidden), ("down_proj", hidden, width):
        layer.add(f"mlp.experts.{name}", count, inputs, outputs)
        layer.add(f"mlp.experts.{name}_bias", count, outputs)


def _deepseek_v3(layer, config, number, width):
    heads, bias, latent = config["num_attention_heads"], config.get("attention_bias"), config["kv_lora_rank"]
    plain, turned, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    layer.drop("self_attn.")
    if rank := config["q_lora_rank"]:
        layer.linear("self_attn.q_a_proj", rank, width, bias)
        layer.norms(rank, "self_attn.q_a_layernorm")
    layer.linear("self_attn.q_b_proj" if rank else "self_attn.q_proj", heads * (plain + turned), rank or width)
    layer.linear("self_attn.kv_a_proj_with_mqa", latent + turned, width, bias)
    layer.norms(latent, "self_attn.kv_a_layernorm")
    layer.linear("self_attn.kv_b_proj", heads * (plain + value), latent)
    layer.linear("self_attn.o_proj", width, heads * value, bias)
    if number >= config["first_k_dense_replace"]:
        layer.add("mlp.gate.e_score_correction_bias", config["n_routed_experts"])
        layer.mlp("mlp.shared_experts", config["n_shared_experts"] * config["moe_intermediate_size"], width)


def _lfm2(layer, config, number, width):
    layer.shapes.pop("model.norm.weight", None)
    layer.shapes["model.embedding_norm.weight"] = (width,)
    layer.drop("mlp.", "input_layernorm", "post_attention_layernorm", "self_attn.o_proj")
    layer.norms(width, "operator_norm", "ffn_norm")
    layer.mlp("feed_forward", _lfm2_hidden(config), width, ("w1", "w3", "w2"))
    if not _is_recurrent(config, number):
        layer.linear("self_attn.out_proj", width, width)
        layer.norms(width // config["num_attention_heads"], "self_attn.q_layernorm", "self_attn.k_layernorm")
        return
    layer.drop("self_attn.")
    layer.linear("conv.in_proj", 3 * width, width, config.get("conv_bias"))
    layer.linear("conv.conv", width, 1, config.get("conv_bias"))
    layer.add("conv.conv.weight", width, 1, config["conv_L_cache"])
    layer.linear("conv.out_proj", width, width, config.get("conv_bias"))


def _qwen3_5(layer, config, number, width):
    if not _is_recurrent(config, number):
        rows = 2 * config["num_attention_heads"] * config["head_dim"]
        layer.linear("self_attn.q_proj", rows, width, config.get("attention_bias"))
        return
    (keys, values), heads = _delta_sizes(config), config["linear_num_value_heads"]
    layer.drop("self_attn.")
    for name, rows in ("qkv", 2 * keys + values), ("z", values), ("a", heads), ("b", heads):
        layer.linear(f"linear_attn.in_proj_{name}", rows, width)
    layer.add("linear_attn.conv1d.weight", 2 * keys + values, 1, config["linear_conv_kernel_dim"])
    layer.add("linear_attn.dt_bias", heads)
    layer.add("linear_attn.A_log", heads)
    layer.norms(config["linear_value_head_dim"], "linear_attn.norm")
    layer.linear("linear_attn.out_proj", width, values)


_EDITS = {edit.__name__[1:]: edit for edit in (_phi3, _gemma3, _gemma4, _gpt_oss, _deepseek_v3, _lfm2, _qwen3_5)}


def shapes(config, usual):
    """From the shapes that Llama, or Qwen with experts, would have."""
    if edit := _EDITS.get(config["model_type"].removesuffix("_moe").removesuffix("_unified")):
        for number in range(config["num_hidden_layers"]):
            edit(_Layer(usual, number), config, number, config["hidden_size"])
    return usual


# GGUF


def _interleaved(array, head_width, first=0):
    heads = array.reshape(-1, head_width, *array.shape[1:]).copy()
    half = (head_width - first) // 2
    heads[:, first::2], heads[:, first + 1 :: 2] = (
        heads[:, first : first + half].copy(),
        heads[:, first + half :].copy(),
    )
    return heads.reshape(array.shape)


def _converted_delta(config, name, array):
    """Value heads go from neighbours that share a key head to turns."""
    if name.endswith("norm.weight"):
        return name, array if "linear_attn" in name else array + 1
    if "linear_attn" not in name:
        return name, array
    array = array[:, 0] if "conv1d" in name else -np.exp(array) if "A_log" in name else array
    first = 2 * _delta_sizes(config)[0] if "qkv" in name or "conv1d" in name else 0
    rows = array.T if "out_proj" in name else array
    heads, key_heads = np.split(rows[first:], config["linear_num_value_heads"]), config["linear_num_key_heads"]
    sharing = len(heads) // key_heads
    rows = np.concatenate([rows[:first], *(head for turn in range(sharing) for head in heads[turn::sharing])])
    return name.replace("dt_bias", "dt_proj.bias"), rows.T if "out_proj" in name else rows


def _converted(config, name, array):
    """Yields arrays under names that gguf's table knows, or else under GGUF's own."""
    family, block = config["model_type"], "blk." + "".join(re.findall(r"layers\.(\d+)", name))
    if family == "smollm3" and re.search("[qk]_proj", name):
        yield name, _interleaved(array, config["hidden_size"] // config["num_attention_heads"])
    elif family == "gemma3" and name.endswith("norm.weight"):
        yield name, array + 1
    elif family.startswith("qwen3_5"):
        yield _converted_delta(config, name, array[0] if "shared_expert_gate" in name else array)
    elif family == "gpt_oss" and ".experts." in name:
        kind, array = ("bias", array) if name.endswith("_bias") else ("weight", array.swapaxes(1, 2))
        parts = {"down": array} if "down" in name else {"gate": array[:, ::2], "up": array[:, 1::2]}
        yield from ((f"{block}.ffn_{part}_exps.{kind}", values) for part, values in parts.items())
    elif "kv_b_proj" in name:
        heads = array.reshape(config["num_attention_heads"], -1, array.shape[1])
        yield f"{block}.attn_k_b.weight", heads[:, : config["qk_nope_head_dim"]].swapaxes(1, 2)
        yield f"{block}.attn_v_b.weight", heads[:, config["qk_nope_head_dim"] :]
    elif config.get("rope_interleave") is False and re.search("q_b_proj|q_proj|with_mqa", name):
        first = config["kv_lora_rank" if "mqa" in name else "qk_nope_head_dim"]
        yield name, _interleaved(array, first + config["qk_rope_head_dim"], first)
    elif name.endswith("scale"):
        yield f"{block}.{'ffn_down_exps' if 'expert' in name else 'ffn_gate_inp'}.scale", array
    else:
        name = name.replace("correction_bias", "correction.bias")
        yield (
            name if name.endswith((".weight", ".bias")) else f"{name}.weight",
            array[:, 0] if "conv.conv.w" in name else array,
        )


def gguf_arrays(config, weights, expert_stacks):
    family = config["model_type"]
    table = gguf.get_tensor_name_map(_ARCHITECTURES[FAMILIES[family][0]], config["num_hidden_layers"])
    pairs = (pair for item in weights.items() for pair in _converted(config, *item))
    arrays = {name if name.startswith("blk.") else table.get_name(name, (".weight", ".bias")): x for name, x in pairs}
    for layer, triple in expert_stacks.items():
        arrays |= {
            f"blk.{layer}.ffn_{part}_exps.weight": x for part, x in zip(("gate", "up", "down"), triple, strict=True)
        }
    if family.startswith("gemma4"):
        pairs = config["global_head_dim"] // 2
        turned = int(pairs * config["rope_parameters"][_FULL]["partial_rotary_factor"])
        arrays["rope_freqs.weight"] = np.float32([1] * turned + [1e30] * (pairs - turned))
    if "long_factor" in (config.get("rope_scaling") or {}):
        arrays |= {
            f"rope_factors_{x}.weight": np.float32(config["rope_scaling"][f"{x}_factor"]) for x in ("long", "short")
        }
    return arrays


def usual_settings(config):
    """The config, with the fields that every family writes alike under their usual names."""
    family = config["model_type"]
    if family not in FAMILIES:
        return config
    usual = config | {"sliding_window": None}
    if family.startswith("gemma"):
        usual["hidden_act"] = config.get("hidden_activation")
    if family.startswith("gemma4"):
        usual |= {"rope_parameters": config["rope_parameters"][_FULL], "head_dim": config["global_head_dim"]}
        usual["num_experts_per_tok"] = config.get("top_k_experts")
    if family == "gpt_oss":
        usual |= {"hidden_act": None, "moe_intermediate_size": config["intermediate_size"]}
    if family == "lfm2":
        usual |= {"intermediate_size": _lfm2_hidden(config), "rms_norm_eps": config["norm_eps"]}
    return usual


def _deepseek_keys(config):
    latent, turned = config["kv_lora_rank"], config["qk_rope_head_dim"]
    keys = {"attention.head_count_kv": 1, "attention.q_lora_rank": config["q_lora_rank"] or 0}
    keys |= {
        "attention.kv_lora_rank": latent,
        "attention.key_length": latent + turned,
        "attention.value_length": latent,
    }
    keys |= {"attention.key_length_mla": config["qk_nope_head_dim"] + turned, "rope.dimension_count": turned}
    keys |= {"attention.value_length_mla": config["v_head_dim"], "expert_gating_func": 2}
    keys |= {
        "leading_dense_block_count": config["first_k_dense_replace"],
        "expert_shared_count": config["n_shared_experts"],
    }
    keys |= {"expert_weights_scale": config["routed_scaling_factor"], "expert_weights_norm": config["norm_topk_prob"]}
    keys |= {"expert_group_count": config["n_group"], "expert_group_used_count": config["topk_group"]}
    if config["rope_scaling"]:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * config["rope_scaling"]["mscale_all_dim"]
    return keys | ({} if config["rms_norm_eps"] == 1e-6 else {"woodstar.latent_norm_epsilon": 1e-6})


def _gemma4_keys(config, layers):
    hidden = config["intermediate_size"]
    return {
        "attention.head_count_kv": [_gemma4_heads(config, number)[0] for number in layers],
        **dict.fromkeys(("attention.key_length_swa", "attention.value_length_swa"), config["head_dim"]),
        "rope.dimension_count": config["global_head_dim"],
        "rope.dimension_count_swa": config["head_dim"],
        "rope.freq_base_swa": config["rope_parameters"][_SLIDING]["rope_theta"],
        "attention.shared_kv_layers": config["num_kv_shared_layers"],
        "embedding_length_per_layer_input": config["hidden_size_per_layer_input"],
        "feed_forward_length": [
            hidden * (1 + (config["use_double_wide_mlp"] and _is_shared(config, n))) for n in layers
        ],
    }


def own_keys(config):
    """GGUF's keys beyond the usual ones. What llama.cpp assumes is left out, as its converter leaves it out."""
    family, layers, keys = config["model_type"], range(config["num_hidden_layers"]), {}
    if family not in FAMILIES:
        return keys
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if config.get("sliding_window"):
        keys["attention.sliding_window"] = config["sliding_window"]
        if config.get("layer_types") or family == "smollm3":
            keys["attention.sliding_window_pattern"] = [_is_sliding(config, number) for number in layers]
    if "partial_rotary_factor" in config:
        keys["rope.dimension_count"] = int(size * config["partial_rotary_factor"])
    if "no_rope_layers" in config:
        keys["attention.rope_pattern"] = list(map(bool, config["no_rope_layers"]))
    if "original_max_position_embeddings" in config:
        keys["rope.scaling.original_context_length"] = original = config["original_max_position_embeddings"]
        growth = np.log(config["max_position_embeddings"] / original) / np.log(original)
        keys["rope.scaling.attn_factor"] = float(np.sqrt(1 + growth))
    keys |= {key: config[key] for key in ["final_logit_softcapping"] if key in config}
    keys |= {f"woodstar.{key}": config[key] for key in ("swiglu_alpha", "swiglu_limit") if key in config}
    if family == "gemma3":
        keys["rope.freq_base_swa"] = config["rope_local_base_freq"]
        if config["query_pre_attn_scalar"] != size:
            keys["attention.scale"] = config["query_pre_attn_scalar"] ** -0.5
    if family == "lfm2":
        keys["attention.head_count_kv"] = [
            config["num_key_value_heads"] * (not _is_recurrent(config, n)) for n in layers
        ]
        keys["shortconv.l_cache"] = config["conv_L_cache"]
    if family.startswith("qwen3_5"):
        keys |= {"ssm.conv_kernel": config["linear_conv_kernel_dim"], "ssm.state_size": config["linear_key_head_dim"]}
        keys |= {"ssm.group_count": config["linear_num_key_heads"], "ssm.inner_size": _delta_sizes(config)[1]}
        keys |= {"ssm.time_step_rank": config["linear_num_value_heads"], "rope.dimension_sections": [11, 11, 10, 0]}
        keys["full_attention_interval"] = config["full_attention_interval"]
        if config.get("layer_types"):
            keys["attention.recurrent_layers"] = [_is_recurrent(config, number) for number in layers]
    return keys | (
        _gemma4_keys(config, layers)
        if family.startswith("gemma4")
        else _deepseek_keys(config)
        if family == "deepseek_v3"
        else {}
    )
