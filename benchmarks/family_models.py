"""Writes GGUF files with published models' layers and random weights into the peers' models/, for `benchmarks.speed`.

Each keeps some of its model's layers, in their pattern, and the same share of its vocabulary, so that every part takes
its real share of the time.
"""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common
from woodstar.convert.folder_config import read_folder_config
from woodstar.convert.recipes import fixed_types
from woodstar.families.decoder import survey
from woodstar.families.registry import config_of
from woodstar.families.tensors import OUTPUT, is_expert_stack
from woodstar.formats.blocks import BLOCK_TYPES, BlockType, Bytes
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.encoding import F32, round_rows
from woodstar.formats.gguf_writer import GgufLayout, GgufWriter
from woodstar.formats.views import from_array
from woodstar.formats.whole_file import writing_whole

_GEMMA = {"hidden_activation": "gelu_pytorch_tanh", "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}
# A recipe, the published number of layers, and config.json where it differs from transformers' defaults.
MODELS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "qwen3.5-0.8b": (
        "q4_k_m",
        24,
        {"model_type": "qwen3_5_text", "num_hidden_layers": 8, "hidden_size": 1024, "intermediate_size": 3584}
        | {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}
        | {"vocab_size": 248320, "tie_word_embeddings": True},
    ),
    "gemma-3-1b": (
        "q4_0",
        26,
        {"model_type": "gemma3_text", "num_hidden_layers": 6, "hidden_size": 1152, "intermediate_size": 6912}
        | {"num_attention_heads": 4, "vocab_size": 262144, **_GEMMA},
    ),
    "gemma-4-e2b": (
        "q4_k_m",
        35,
        {"model_type": "gemma4_text", "num_hidden_layers": 10, "hidden_size": 1536, "intermediate_size": 6144}
        | {"layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 2, "num_kv_shared_layers": 5}
        | {"use_double_wide_mlp": True, "final_logit_softcapping": 30, "vocab_size": 262144, **_GEMMA},
    ),
    "gpt-oss-20b": (
        "q8_0",  # with MXFP4 experts
        24,
        {"model_type": "gpt_oss", "num_hidden_layers": 2, "num_local_experts": 32, "vocab_size": 201088},
    ),
}
_DISTINCT_ROWS, _ROWS_AT_ONCE = 4096, 4096
_random = np.random.default_rng(0)


@cache
def _some_rows(type: BlockType, columns: int) -> Bytes:
    if type.name == "mxfp4":
        blocks = _random.integers(0, 256, (_DISTINCT_ROWS, columns // 32, type.block_bytes), np.uint8)
        blocks[..., 0] = 127 - round(np.log2(3 * np.sqrt(columns)))  # the scale's exponent; the codes' spread is 3
        return blocks.reshape(_DISTINCT_ROWS, -1)
    values = _random.standard_normal((_DISTINCT_ROWS, columns), np.float32) / np.float32(np.sqrt(columns))
    return round_rows(type, F32, values.view(np.uint8)).blocks


def _random_tensor(name: str, shape: tuple[int, ...], type: BlockType) -> Tensor:
    if len(shape) == 1:
        return from_array(np.full(shape, -0.1 if name.endswith("ssm_a") else 0 if "bias" in name else 1, np.float32))
    rows = _some_rows(type, shape[-1])
    return Tensor(shape, type, lambda start, stop: rows[_random.permutation(len(rows))[: stop - start]])


def random_checkpoint(recipe: str, layers: int, config: dict[str, Any]) -> Checkpoint:
    outputs = config["vocab_size"] * config["num_hidden_layers"] // layers // 32 * 32
    with tempfile.TemporaryDirectory() as folder:
        sizes = dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), outputs)
        Path(folder, "config.json").write_text(json.dumps(config | sizes))
        stated = read_folder_config(Path(folder))
    settings = Checkpoint(Path(folder), stated.metadata | {"tokenizer.ggml.model": "none"}, {})
    optional = {f"blk.{layer}.{part}.bias" for layer in range(layers) for part in stated.choices.biases}
    shapes = survey(
        config_of(settings), outputs, optional.union(stated.choices.tensors, [OUTPUT][stated.tied :])
    ).shapes
    choices = fixed_types({name: Tensor(shape, F32, None) for name, shape in shapes.items()}, recipe)
    tensors = {name: from_array(np.float32(values)) for name, values in stated.rope_divisors.items()}
    for name, shape in shapes.items():
        tensors[name] = _random_tensor(
            name, shape, BLOCK_TYPES["mxfp4"] if is_expert_stack(name) else choices[name].type
        )
    return Checkpoint(settings.path, settings.metadata, tensors)


def main() -> None:
    options = common.make_parser(__doc__, list(MODELS)).parse_args()
    for model in options.files:
        checkpoint, path = random_checkpoint(*MODELS[model]), common.model_path(options, model)
        with writing_whole(path) as file:
            writer = GgufWriter(file, GgufLayout(checkpoint), checkpoint.tensors)
            for name, tensor in checkpoint.tensors.items():
                for start in range(0, tensor.rows, _ROWS_AT_ONCE):
                    writer.put(name, start, tensor.read_rows(start, min(start + _ROWS_AT_ONCE, tensor.rows)))
        print(path, f"{path.stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
