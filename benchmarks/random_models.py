"""GGUF files of Llama's architecture with random weights, written by the gguf package a tensor at a time."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


@dataclass(frozen=True, kw_only=True)
class Shapes:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    outputs: int
    experts: int = 0
    used: int = 0

    def tensors(self) -> dict[str, tuple[int, ...]]:
        width, hidden, kv_width = self.width, self.hidden, self.width // self.heads * self.kv_heads
        stack, ending = ((self.experts,), "_exps") if self.experts else ((), "")
        layer = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
            **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
            **dict.fromkeys(("attn_k", "attn_v"), (kv_width, width)),
            **dict.fromkeys((f"ffn_gate{ending}", f"ffn_up{ending}"), (*stack, hidden, width)),
            f"ffn_down{ending}": (*stack, width, hidden),
            **({"ffn_gate_inp": (self.experts, width)} if self.experts else {}),
        }
        named = {"token_embd": (self.outputs, width), "output_norm": (width,), "output": (self.outputs, width)}
        named |= {f"blk.{number}.{name}": shape for number in range(self.layers) for name, shape in layer.items()}
        return {f"{name}.weight": shape for name, shape in named.items()}

    def weights(self) -> int:
        return sum(map(prod, self.tensors().values()))


MINICPM5 = Shapes(layers=42, width=2048, hidden=6144, heads=16, kv_heads=2, outputs=130560)
LARGE_MOE = Shapes(layers=10, width=4096, hidden=14336, heads=32, kv_heads=8, outputs=32000, experts=8, used=2)


def stored_bytes(count: int, type: Type) -> int:
    values, size = gguf.GGML_QUANT_SIZES[type]
    return count // values * size


def random_tensor(shape: tuple[int, ...], type: Type, random: np.random.Generator) -> np.ndarray:
    """Matrices keep a vector's size."""
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    if type == Type.Q4_0:
        blocks = random.integers(0, 2**64, stored_bytes(prod(shape), type) // 8, np.uint64).view(np.uint16)
        # Scales of both signs cancel the codes' mean of -0.5. Their spread is 4.6.
        scales = blocks[:: stored_bytes(32, type) // 2]
        scales &= 0x8000
        scales |= np.float16(1 / (4.6 * np.sqrt(shape[-1]))).view(np.uint16)
        return blocks.view(np.uint8)
    # Drawing from a table of normal values is several times quicker than drawing each.
    table = gguf.quantize(random.standard_normal(1 << 16, np.float32) / np.float32(np.sqrt(shape[-1])), type)
    return table.view(f"u{stored_bytes(1, type)}")[random.integers(0, 1 << 16, shape, np.uint16)].view(np.uint8)


def write_random_model(path: Path, shapes: Shapes, matrix_type: Type = Type.BF16) -> Path:
    """Unless it is there."""
    if path.exists():
        return path
    writer, random = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama"), np.random.default_rng(0)
    writer.add_block_count(shapes.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(shapes.width)
    writer.add_feed_forward_length(shapes.hidden)
    writer.add_head_count(shapes.heads)
    writer.add_head_count_kv(shapes.kv_heads)
    writer.add_expert_count(shapes.experts)
    writer.add_expert_used_count(shapes.used)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shapes.outputs)
    writer.add_tokenizer_model("none")
    types = {name: Type.F32 if "norm" in name or "gate_inp" in name else matrix_type for name in shapes.tensors()}
    for name, shape in shapes.tensors().items():
        writer.add_tensor_info(name, shape, np.dtype(np.float32), stored_bytes(prod(shape), types[name]), types[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, shape in shapes.tensors().items():
        writer.write_tensor_data(random_tensor(shape, types[name], random))
    writer.close()
    return partial.replace(path)
