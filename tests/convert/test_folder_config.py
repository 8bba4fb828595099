import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.families.cases import CASES, DEFAULT_CONFIGS
from tests.tiny_models import tiny_model
from woodstar.convert import open_checkpoint
from woodstar.convert.folder_config import read_folder_config
from woodstar.errors import WoodstarError
from woodstar.families import describe
from woodstar.families.registry import config_of
from woodstar.formats.checkpoint import Checkpoint

DEFAULTS = {config["model_type"].removesuffix("_text"): config for config in json.loads(DEFAULT_CONFIGS.read_text())}


def read(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return read_folder_config(folder)


@pytest.mark.parametrize("family", DEFAULTS)
def test_missing_fields_take_transformers_defaults(tmp_path, family):
    assert read(tmp_path, {"model_type": family}) == read(tmp_path, DEFAULTS[family])


@pytest.mark.parametrize(
    ("family", "sliding"), [("qwen2", range(28, 40)), ("qwen2_moe", range(0, 28, 2)), ("qwen3_moe", range(40))]
)
def test_default_windows(tmp_path, family, sliding):
    metadata = read(tmp_path, {"model_type": family, "use_sliding_window": True, "num_hidden_layers": 40}).metadata
    windows = config_of(Checkpoint(tmp_path, metadata, {})).windows
    assert windows == tuple(4096 if layer in sliding else None for layer in range(40))


def test_rope_theta_is_read_from_either_place(tmp_path):
    old = read(tmp_path, {"model_type": "llama", "rope_theta": 750000, "rope_scaling": None})
    new = read(tmp_path, {"model_type": "llama", "rope_parameters": {"rope_theta": 750000}})
    assert old == new
    assert new.metadata["llama.rope.freq_base"] == 750000


def test_null_kv_heads_mean_one_for_each_head(tmp_path):
    config = read(tmp_path, {"model_type": "mistral", "num_key_value_heads": None})
    assert config.metadata["llama.attention.head_count_kv"] == 32


def test_a_config_saved_by_a_windows_editor(tmp_path):
    folder = tiny_model(note="Größe").write_folder(tmp_path)
    config = folder / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert describe(open_checkpoint(folder, "auto")).width == 96


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2', which Woodstar does not support. It supports: llama, mistral"),
        ({"model_type": None}, "model_type is missing"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"hidden_size": "96"}, "hidden_size is '96', but it must be a whole number"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"head_dim": 15}, "head_dim is 15"),
        ({"attention_bias": "false"}, "attention_bias is 'false', but it must be true or false"),
        ({"is_causal": False}, "is_causal is False"),
        ({"per_layer_config": {"0": {"rms_norm_eps": 1}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, r"rope_parameters\.partial_rotary_factor is 0.5"),
        ({"rope_parameters": {"rope_type": "spiral"}}, r"rope_parameters\.rope_type is 'spiral'"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "All layers must have the same RoPE"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, r"rope_scaling\.type is 'dynamic'"),
        ({"rope_scaling": {"type": "linear"}}, r"rope_scaling\.factor is missing"),
        ({"rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_theta": 1e6}}, "merged into"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "num_experts_per_tok is 9, .* from 1 to 8"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window is 0"),
        ({"model_type": "granite", "logits_scaling": 0}, "logits_scaling is 0"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "an entry for each of the 32 layers"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, r"layer_types\[0\] is 'linear_attention'"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 32}, "use_sliding_window is missing"),
        ({"rope_scaling": {"type": "longrope"}}, r"rope_scaling\.type is 'longrope'"),
        ({"model_type": "phi3", "rope_scaling": {"type": "su", "short_factor": [1]}}, "a list of 48 numbers"),
        ({"model_type": "phi3", "partial_rotary_factor": 0.74}, "a share that picks an even number"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention is True"),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "all"}, "use_bidirectional_attention is 'all'"),
        ({"model_type": "gemma4_text", "per_layer_config": {"3": {"head_dim": 64}}}, "It may only give all full"),
        ({"model_type": "gemma3", "text_config": {"model_type": "llama"}}, "model_type is 'llama'"),
        ({"model_type": "deepseek_v3", "topk_group": 9}, "topk_group is 9"),
        ({"model_type": "lfm2", "conv_L_cache": 17}, "conv_L_cache is 17, .* from 1 to 16"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "already quantized, with 'mxfp4'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantized, with 'gptq'"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantized, with 'awq'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "already quantized, with 'fp8'"),
        ({"quantization_config": {"load_in_4bit": True}}, "already quantized, with 'bitsandbytes'"),
        ({"quantization": {"bits": 4}}, "already quantized"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_named(tmp_path, fields, message):
    with pytest.raises(WoodstarError, match=message) as error:
        read(tmp_path, {"model_type": "llama", **fields})
    assert "config.json" in str(error.value)


ODD_VALUES = [None, True, -1, 0, 1, 2, 0.5, 1.2e-38, 3e38, 10**400, float("nan"), "", "x", [], [0], [[]], {}, {"a": 1}]


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.sampled_from(sorted(name for name in CASES if "activation" not in name)), st.data())
def test_any_odd_value_is_read_or_refused(tmp_path, case, data):
    family, fields = CASES[case]
    config = json.loads(json.dumps(DEFAULTS[family] | {"rope_parameters": None, "layer_types": None} | fields))
    for _ in range(2):
        section = data.draw(st.sampled_from([x for x in (config, *config.values()) if isinstance(x, dict) and x]))
        section[data.draw(st.sampled_from(sorted(section)))] = json.loads(
            json.dumps(data.draw(st.sampled_from(ODD_VALUES)))
        )
    try:
        result = config_of(Checkpoint(tmp_path / "config.json", read(tmp_path, config).metadata, {}))
    except WoodstarError as error:
        assert "config.json" in str(error)
    else:
        assert 0 < len(result.rope.frequencies) * 2 <= result.head_width
        assert len(result.windows) == result.layers
