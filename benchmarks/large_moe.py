"""A GGUF file of 8.3 GB with Mixtral's layer shapes and random Q4_0 weights."""

from math import prod
from pathlib import Path

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, EXPERTS, USED, HEADS, KV_HEADS, OUTPUTS = 10, 4096, 14336, 8, 2, 32, 8, 32000
BLOCK_BYTES = 18


def shapes() -> dict[str, tuple[int, ...]]:
    kv_width = WIDTH // HEADS * KV_HEADS
    layer = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,)),
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (kv_width, WIDTH)),
        **dict.fromkeys(("ffn_gate_exps", "ffn_up_exps"), (EXPERTS, HIDDEN, WIDTH)),
        "ffn_down_exps": (EXPERTS, WIDTH, HIDDEN),
        "ffn_gate_inp": (EXPERTS, WIDTH),
    }
    named = {"token_embd": (OUTPUTS, WIDTH), "output_norm": (WIDTH,), "output": (OUTPUTS, WIDTH)}
    named |= {f"blk.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in named.items()}


def is_float(name: str) -> bool:
    return "norm" in name or "gate_inp" in name


def random_tensor(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if is_float(name):
        return np.ones(shape, np.float32) if len(shape) == 1 else random.standard_normal(shape, np.float32) / 64
    blocks = random.integers(0, 2**64, prod(shape) // 32 * BLOCK_BYTES // 8, np.uint64).view(np.uint16)
    # Scales of both signs cancel the codes' mean of -0.5. Their spread is 4.6.
    scales = blocks[:: BLOCK_BYTES // 2]
    scales &= 0x8000
    scales |= np.float16(1 / (4.6 * np.sqrt(shape[-1]))).view(np.uint16)
    return blocks.view(np.uint8)


def write_large_moe(path: Path) -> int:
    """Unless it is there. Returns the bytes of the experts that one token chooses."""
    if not path.exists():
        writer, random = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama"), np.random.default_rng(0)
        writer.add_block_count(LAYERS)
        writer.add_context_length(32768)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(HIDDEN)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(USED)
        writer.add_layer_norm_rms_eps(1e-5)
        for name, shape in shapes().items():
            type = gguf.GGMLQuantizationType["F32" if is_float(name) else "Q4_0"]
            size = 4 * prod(shape) if is_float(name) else prod(shape) // 32 * BLOCK_BYTES
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, shape in shapes().items():
            writer.write_tensor_data(random_tensor(name, shape, random))
        writer.close()
        partial.replace(path)
    return LAYERS * USED * 3 * WIDTH * HIDDEN // 32 * BLOCK_BYTES
