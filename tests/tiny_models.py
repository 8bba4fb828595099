"""Tiny random models of every family, as Hugging Face folders and as GGUF files. Nothing here uses Woodstar.

    model = tiny_model("qwen3_moe", num_experts_per_tok=3)  # any config.json field
    model.weights["lm_head.weight"][7] *= 10                # f32 arrays under transformers' names, free to edit
    folder = model.write_folder(tmp_path / "folder")
    file = model.write_gguf(tmp_path / "model.gguf", "q4_0")

A byte's token id is its value. Three control tokens and four merged tokens follow.
"""

import json
import zlib
from dataclasses import dataclass, replace

import gguf
import numpy as np

from tests import tiny_variants

END_OF_TEXT, IM_START, IM_END = 256, 257, 258
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n")]
VOCAB_SIZE = 256 + len(CONTROL_TOKENS) + len(MERGES)
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# Pass these to `tiny_model` for the K types, whose blocks have 256 values.
K_SIZES = {
    "hidden_size": 256,
    "num_attention_heads": 8,
    "intermediate_size": 512,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 256,
}

_COMMON = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 3e-3,
    "rope_theta": 750.0,
    "tie_word_embeddings": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": IM_END,
    "pad_token_id": None,
}
_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}
_QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
_OLMOE_FIXED = {"num_key_value_heads": 6, "rms_norm_eps": 1e-5, "norm_topk_prob": False}  # as llama.cpp assumes

# Each family's GGUF architecture, and its own settings. These are all ones that llama.cpp's converter keeps.
_FAMILIES = {
    "llama": ("llama", {}),
    "mistral": ("llama", {"sliding_window": None}),
    "mixtral": ("llama", {"num_local_experts": 5, "num_experts_per_tok": 2}),
    "granite": ("granite", _MULTIPLIERS),
    "granitemoe": ("granitemoe", {**_MULTIPLIERS, "num_local_experts": 6, "num_experts_per_tok": 3}),
    "qwen2": ("qwen2", {}),
    "qwen2_moe": ("qwen2moe", {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 128, "norm_topk_prob": False}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3_moe": ("qwen3moe", {**_QWEN_EXPERTS, "head_dim": 32, "norm_topk_prob": True}),
    "olmoe": ("olmoe", {**_OLMOE_FIXED, "num_experts": 8, "num_experts_per_tok": 2}),
    **tiny_variants.FAMILIES,
}
FAMILIES = tuple(_FAMILIES)


def tiny_model(family="llama", *, seed=0, **config):
    """Weights are scaled so that every activation is of order 1, where a wrong graph shows."""
    config = {"model_type": family, **_COMMON, **_FAMILIES[family][1], **config}
    weights = {}
    for name, shape in tiny_variants.shapes(config, _shapes(config)).items():
        values = _random(seed, name).standard_normal(shape)
        if special := tiny_variants.distribution(family, name, shape):
            values = special[0] + special[1] * values
        elif name.endswith("norm.weight"):
            values = 1 + 0.3 * values
        elif name.endswith(".bias"):
            values *= 0.5
        elif "embed_tokens" in name:
            values *= 0.4
        else:
            values *= 1.3 / np.sqrt(shape[-1] or 1)
        weights[name] = values.astype(np.float32)
    return TinyModel(config, weights)


@dataclass
class TinyModel:
    config: dict
    weights: dict  # with the names that published checkpoints have

    def write_folder(self, path, dtype="f32", *, shards=1, fused_experts=False):
        """`dtype` is f32, f16 or bf16. `fused_experts` gives experts the form that transformers 5 holds them in."""
        path.mkdir(parents=True, exist_ok=True)
        is_apart = any(".experts.0." in name or "input_linear" in name for name in self.weights)
        weights = _fuse_experts(self.weights) if fused_experts and is_apart else self.weights
        if shards == 1:
            write_safetensors(path / "model.safetensors", weights, dtype)
        else:
            files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
            weight_map = {name: files[i % shards] for i, name in enumerate(weights)}
            for file in files:
                write_safetensors(path / file, {k: v for k, v in weights.items() if weight_map[k] == file}, dtype)
            _write_json(path / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
        stated = {"model_type": tiny_variants.model_type(self.config["model_type"])}
        _write_json(path / "config.json", self.config | stated)
        _write_tokenizer(path)
        return path

    def write_gguf(self, path, matrix_type="f32", *, parts=1, edit=None):
        """Follows llama.cpp's converter. Settings that it drops are written under GGUF's keys for them.

        The K types get random blocks, not the weights: see `rounded`. `edit(writer, tensors)` may add keys, and change
        the dict of GGUF names to (array, type). With `parts`, this returns the first part's path.
        """
        architecture = _FAMILIES[self.config["model_type"]][0]
        tensors = _gguf_tensors(self, architecture, matrix_type)
        writer = gguf.GGUFWriter(path, architecture, split_max_tensors=-(-len(tensors) // parts) if parts > 1 else 0)
        _add_settings(writer, tiny_variants.usual_settings(self.config))
        for key, value in tiny_variants.own_keys(self.config).items():
            _add_key(writer, key if key.startswith("woodstar.") else f"{architecture}.{key}", value)
        _add_tokenizer(writer, self.config)
        if edit:
            edit(writer, tensors)
        for name, (array, ggml_type) in tensors.items():
            writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=ggml_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(path)[0]

    def rounded(self, matrix_type):
        """The model with the values that `write_gguf` stores for this type."""
        weights = {name: gguf.dequantize(*_stored(name, values, matrix_type)) for name, values in self.weights.items()}
        return replace(self, weights=weights)


def write_safetensors(path, weights, dtype="f32"):
    """The safetensors package has no bf16 for NumPy, so this writes the format itself."""
    header, chunks, offset = {"__metadata__": {"format": "pt"}}, [], 0
    for name, values in weights.items():
        is_bytes = values.dtype == np.uint8
        chunks.append((values if is_bytes else gguf.quantize(values, _ggml_type(dtype))).tobytes())
        end = offset + len(chunks[-1])
        header[name] = {
            "dtype": "U8" if is_bytes else dtype.upper(),
            "shape": values.shape,
            "data_offsets": [offset, end],
        }
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *chunks]))


def sizes_for(type_name):
    """What `tiny_model` needs for whole blocks of this type."""
    return K_SIZES if gguf.GGML_QUANT_SIZES[_ggml_type(type_name)][0] == 256 else {}


# For the types that the gguf package can't write: where the f16 factors are, the spread of the values at a factor of 1,
# and the minimums' factor that centres them.
_RANDOM_BLOCKS = {
    "q4_k": (0, 260, [1, 7.5]),
    "q5_k": (0, 530, [1, 15.5]),
    "q6_k": (208, 1370, [1]),
    "q2_k": (80, 14, [1, 1.5]),
    "q3_k": (108, 43, [1]),
    "iq4_nl": (0, 68, [1]),
    "iq4_xs": (0, 1250, [1]),
    "iq3_s": (0, 145, [1]),
    "iq3_xxs": (0, 150, [1]),
    "iq2_s": (0, 55, [1]),
    "iq2_xs": (0, 55, [1]),
    "iq2_xxs": (0, 50, [1]),
}


def random_blocks(type_name, shape, rng):
    """Valid blocks for an array of this shape, whose values centre on 0 with a spread near 1 / sqrt(columns)."""
    values, size = gguf.GGML_QUANT_SIZES[_ggml_type(type_name)]
    assert shape[-1] % values == 0, f"{type_name} needs K_SIZES"
    blocks = rng.randint(0, 256, (*shape[:-1], shape[-1] // values, size)).astype(np.uint8)
    at, spread, ratios = _RANDOM_BLOCKS[type_name]
    factors = rng.uniform(0.8, 1.6, (*blocks.shape[:-1], 1)) / (spread * np.sqrt(shape[-1])) * ratios
    blocks[..., at : at + 2 * len(ratios)] = factors.astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def _random(seed, name):
    """RandomState's streams are frozen across NumPy's releases, which the golden files rely on."""
    return np.random.RandomState([seed, zlib.crc32(name.encode())])


def _ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")


# The weights


def _head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _expert_count(config):
    return config.get("num_local_experts", config.get("num_experts", config.get("n_routed_experts", 0)))


def _shapes(config):
    family, width, size = config["model_type"], config["hidden_size"], _head_size(config)
    query, key = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}

    def linear(name, rows, columns, bias=False):
        shapes[f"{name}.weight"] = rows, columns
        if bias:
            shapes[f"{name}.bias"] = (rows,)

    def mlp(stem, hidden, names=("gate_proj", "up_proj", "down_proj")):
        for name, shape in zip(names, [(hidden, width), (hidden, width), (width, hidden)], strict=True):
            linear(f"{stem}.{name}", *shape, config.get("mlp_bias"))

    if not config["tie_word_embeddings"]:
        linear("lm_head", config["vocab_size"], width)
    qkv_bias = config.get("qkv_bias", True) if family.startswith("qwen2") else config.get("attention_bias")
    experts, hidden = _expert_count(config), config["intermediate_size"]
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        shapes[f"{layer}.input_layernorm.weight"] = shapes[f"{layer}.post_attention_layernorm.weight"] = (width,)
        for name, rows in ("q", query), ("k", key), ("v", key):
            linear(f"{layer}.self_attn.{name}_proj", rows, width, qkv_bias)
            if name != "v" and family.startswith(("qwen3", "olmoe", "gemma")):
                shapes[f"{layer}.self_attn.{name}_norm.weight"] = (rows if family == "olmoe" else size,)
        linear(f"{layer}.self_attn.o_proj", width, query, config.get("attention_bias"))

        skipped = number in config.get("mlp_only_layers", []) or (number + 1) % config.get("decoder_sparse_step", 1)
        if not experts or skipped or family in ("gpt_oss", "gemma4") or number < config.get("first_k_dense_replace", 0):
            mlp(f"{layer}.mlp", hidden)
        elif family == "granitemoe":
            linear(f"{layer}.block_sparse_moe.router.layer", experts, width)
            shapes[f"{layer}.block_sparse_moe.input_linear.weight"] = experts, 2 * hidden, width
            shapes[f"{layer}.block_sparse_moe.output_linear.weight"] = experts, width, hidden
        elif family == "mixtral":
            linear(f"{layer}.block_sparse_moe.gate", experts, width)
            for expert in range(experts):
                mlp(f"{layer}.block_sparse_moe.experts.{expert}", hidden, ("w1", "w3", "w2"))
        else:
            linear(f"{layer}.mlp.gate", experts, width)
            for expert in range(experts):
                mlp(f"{layer}.mlp.experts.{expert}", hidden if family == "olmoe" else config["moe_intermediate_size"])
            if family in ("qwen2_moe", "qwen3_5_moe"):
                mlp(f"{layer}.mlp.shared_expert", config["shared_expert_intermediate_size"])
                linear(f"{layer}.mlp.shared_expert_gate", 1, width)
    return shapes


def _stack_experts(arrays):
    """Takes out the experts' matrices, in any of their forms. Returns {layer: (gate, up, down)} and what is left."""
    parts = {"gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1, "down_proj": 2, "w2": 2}
    lists, rest = {}, {}
    for name, array in arrays.items():
        words = name.split(".")
        if words[-4:-3] == ["experts"] or words[-2] in ("input_linear", "output_linear"):
            gate, up, down = triple = lists.setdefault(int(words[2]), ([], [], []))
            if words[-2] == "input_linear":
                gate += list(array[:, : array.shape[1] // 2])
                up += list(array[:, array.shape[1] // 2 :])
            elif words[-2] == "output_linear":
                down += list(array)
            else:
                triple[parts[words[-2]]].append(array)
        else:
            rest[name] = array
    return {layer: tuple(map(np.stack, triple)) for layer, triple in lists.items()}, rest


def _fuse_experts(weights):
    stacks, rest = _stack_experts(weights)
    is_granite = any(".router." in name for name in rest)
    block = "block_sparse_moe" if is_granite else "mlp"
    fused = {k.replace("router.layer", "router").replace("block_sparse_moe", block): v for k, v in rest.items()}
    for layer, (gate, up, down) in stacks.items():
        fused[f"model.layers.{layer}.{block}.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        fused[f"model.layers.{layer}.{block}.experts.down_proj"] = down
    return fused


# GGUF


def _stored(name, values, matrix_type):
    """The array and the type that a GGUF file gets. Norms, biases and routers stay f32."""
    routers = ".gate.weight", ".router.layer.weight", ".shared_expert_gate.weight", ".ffn_gate_inp.weight"
    if values.ndim == 1 or name.endswith((*routers, ".bias", "conv1d.weight", ".conv.weight")):
        matrix_type = "f32"
    if matrix_type in _RANDOM_BLOCKS:
        rng = _random(zlib.crc32(values.tobytes()), name)
        return random_blocks(matrix_type, values.shape, rng), _ggml_type(matrix_type)
    return gguf.quantize(values, _ggml_type(matrix_type)), _ggml_type(matrix_type)


def _gguf_tensors(model, architecture, matrix_type):
    config = model.config
    if config["model_type"] in tiny_variants.FAMILIES:
        stacks, rest = _stack_experts(model.weights)
        arrays = tiny_variants.gguf_arrays(config, rest, stacks)
        return {name: _stored(name, values, matrix_type) for name, values in arrays.items()}
    stored = {name: _stored(name, values, matrix_type) for name, values in model.weights.items()}
    stacks, rest = _stack_experts({name: array for name, (array, _) in stored.items()})
    # The llama table lacks the tensors that only other families have.
    tables = [
        gguf.get_tensor_name_map(arch, config["num_hidden_layers"])
        for arch in (gguf.MODEL_ARCH.LLAMA, gguf.MODEL_ARCH.QWEN3MOE, gguf.MODEL_ARCH.QWEN2MOE)
    ]
    tensors = {}
    for name, array in rest.items():
        if architecture in ("llama", "granite", "granitemoe") and (".q_proj." in name or ".k_proj." in name):
            halves = array.reshape(-1, 2, _head_size(config) // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        target = next(filter(None, (table.get_name(name, (".weight", ".bias")) for table in tables)))
        tensors[target] = array[0] if "gate_inp_shexp" in target else array, stored[name][1]
    for layer, triple in stacks.items():
        for part, array in zip(("gate", "up", "down"), triple, strict=True):
            tensors[f"blk.{layer}.ffn_{part}_exps.weight"] = array, _ggml_type(matrix_type)
    if (rope := _rope(config))["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = _llama3_factors(rope, _head_size(config)), _ggml_type("f32")
    return tensors


def _rope(config):
    rope = {"rope_theta": config.get("rope_theta"), **(config.get("rope_scaling") or config.get("rope_parameters", {}))}
    rope.setdefault("rope_type", rope.get("type", "default"))
    return rope


def _llama3_factors(rope, size):
    original, low, high = (rope[k] for k in ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor"))
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    speeds = np.interp(original / wavelengths, [low, high], [1 / rope["factor"], 1])
    return (1 / speeds).astype(np.float32)


def _sliding_layers(config):
    family, layers, limit = config["model_type"], range(config["num_hidden_layers"]), config.get("max_window_layers")
    if not config.get("sliding_window") or not config.get("use_sliding_window", family in ("mistral", "mixtral")):
        return []
    if "layer_types" in config:
        return [kind == "sliding_attention" for kind in config["layer_types"]]
    if family in ("qwen2", "qwen3"):
        return [layer >= limit for layer in layers]
    return [family != "qwen2_moe" or (layer % 2 == 0 and layer < limit) for layer in layers]


def _add_key(writer, key, value):
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    writer.kv_data[0].pop(key, None)
    adders[type(value)](key, value)


def _add_settings(writer, config):
    rope = _rope(config)
    adders = [
        (config, "vocab_size", writer.add_vocab_size),
        (config, "num_hidden_layers", writer.add_block_count),
        (config, "max_position_embeddings", writer.add_context_length),
        (config, "hidden_size", writer.add_embedding_length),
        (config, "intermediate_size", writer.add_feed_forward_length),
        (config, "num_attention_heads", writer.add_head_count),
        (config, "num_key_value_heads", writer.add_head_count_kv),
        (config, "head_dim", writer.add_key_length),
        (config, "head_dim", writer.add_value_length),
        (config, "rms_norm_eps", writer.add_layer_norm_rms_eps),
        (config, "embedding_multiplier", writer.add_embedding_scale),
        (config, "attention_multiplier", writer.add_attention_scale),
        (config, "residual_multiplier", writer.add_residual_scale),
        (config, "logits_scaling", writer.add_logit_scale),
        (config, "clip_qkv", writer.add_clamp_kqv),
        (config, "hidden_act", lambda name: writer.add_string(f"{writer.arch}.hidden_activation", name)),
        (rope, "rope_theta", writer.add_rope_freq_base),
    ]
    if writer.arch in ("llama", "granite", "granitemoe"):
        writer.add_rope_dimension_count(_head_size(config))
    if _expert_count(config):
        writer.add_expert_count(_expert_count(config))
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if "moe_intermediate_size" in config and writer.arch not in ("llama", "granitemoe", "olmoe"):
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    if writer.arch in ("qwen2moe", "qwen35moe"):
        writer.add_expert_shared_feed_forward_length(config["shared_expert_intermediate_size"])
    if config.get("norm_topk_prob") != _FAMILIES[config["model_type"]][1].get("norm_topk_prob"):
        writer.add_expert_weights_norm(config["norm_topk_prob"])
    if any(sliding := _sliding_layers(config)):
        writer.add_sliding_window(config["sliding_window"])
        if not all(sliding):
            writer.add_sliding_window_pattern(sliding)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        adders += [
            (rope, "factor", writer.add_rope_scaling_factor),
            (rope, "original_max_position_embeddings", writer.add_rope_scaling_orig_ctx_len),
            (rope, "attention_factor", writer.add_rope_scaling_yarn_attn_factor),
            (rope, "beta_fast", writer.add_rope_scaling_yarn_beta_fast),
            (rope, "beta_slow", writer.add_rope_scaling_yarn_beta_slow),
            (rope, "truncate", lambda value: writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", value)),
        ]
    for fields, key, add in adders:
        if fields.get(key) is not None:
            add(fields[key])


# The tokenizer


def _tokens():
    """Byte-level BPE shows printable bytes as themselves, and the others as the characters from U+0100 on."""
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    characters = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    return characters + CONTROL_TOKENS + [left + right for left, right in MERGES]


def _add_tokenizer(writer, config):
    tokens = _tokens()
    padding = [f"[PAD{i}]" for i in range(len(tokens), config["vocab_size"])]
    types = [gguf.TokenType.CONTROL if token in CONTROL_TOKENS else gguf.TokenType.NORMAL for token in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens + padding)
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(padding))
    writer.add_token_merges([" ".join(pair) for pair in MERGES])
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(IM_END)
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def _write_tokenizer(folder):
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 256 + i, "content": token, **flags} for i, token in enumerate(CONTROL_TOKENS)],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(_tokens())}, "merges": MERGES},
    }
    _write_json(folder / "tokenizer.json", tokenizer)
    _write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|endoftext|>",
            "eos_token": "<|im_end|>",
            "chat_template": CHAT_TEMPLATE,
        },
    )
