"""Times Woodstar and llama.cpp on a dense model with random weights, once for each block type.

Rounds alternate between the two. The first tries all of llama.cpp's flags, and the others the best for each cell.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from math import prod
from pathlib import Path

import gguf
import numpy as np

from benchmarks import common
from benchmarks.speed import ENGINES, Cell, time_llama_cpp, time_woodstar

# 314 million weights: 81 MB in the smallest type, so that no cache holds them.
LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, OUTPUTS = 4, 2048, 5632, 16, 4, 65536
TYPES = ["q2_k", "q3_k", "iq4_nl", "iq4_xs", "tq2_0", "mxfp4", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs"]
# Where a block has its f16 factor, unless that is first. The second of Q2_K's, for its minimums, centres the values.
FACTORS = {"q2_k": (80, [1, 1.5]), "q3_k": (108, [1]), "tq2_0": (64, [1])}
DIFFERENT_BLOCKS = 10007


def random_blocks(type: str, random: np.random.Generator) -> np.ndarray:
    """Random bytes, with scales that keep a layer's outputs about as large as its inputs."""
    ggml_type = gguf.GGMLQuantizationType[type.upper()]
    block_bytes: int = gguf.GGML_QUANT_SIZES[ggml_type][1]
    blocks = random.integers(0, 256, (DIFFERENT_BLOCKS, block_bytes), np.uint8)
    if type == "mxfp4":
        blocks[:, 0] = 120  # an exponent
        return blocks
    at, ratios = FACTORS.get(type, (0, [1]))
    factors = blocks[:, at : at + 2 * len(ratios)].view(np.float16)
    factors[:] = random.choice([-1, 1], (len(blocks), 1)) * ratios
    factors /= np.float32(gguf.dequantize(blocks, ggml_type).std() * np.sqrt(WIDTH))
    return blocks


def write_model(path: Path, type: str) -> None:
    writer, ggml_type = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[type.upper()]
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(OUTPUTS)
    writer.add_tokenizer_model("none")
    layer = {
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (WIDTH // HEADS * KV_HEADS, WIDTH)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (HIDDEN, WIDTH)),
        "ffn_down": (WIDTH, HIDDEN),
    }
    matrices = {f"blk.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    blocks = random_blocks(type, np.random.default_rng(0))
    for name, shape in ({"token_embd": (OUTPUTS, WIDTH)} | matrices).items():
        data = np.resize(blocks, (prod(shape) // gguf.GGML_QUANT_SIZES[ggml_type][0], blocks.shape[1]))
        writer.add_tensor(f"{name}.weight", data.reshape(shape[0], -1), raw_dtype=ggml_type)
    for name in ["output", *(f"blk.{number}.{part}" for number in range(LAYERS) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_rounds(options: argparse.Namespace, path: Path) -> Iterator[list[tuple[float, float]]]:
    """For each round and cell: our rate, and the best of llama.cpp's."""
    cells = [Cell(0, 1, options.prompt), Cell(0, options.decode)]
    flags = list(ENGINES["llama.cpp"].flags)
    for number in range(options.rounds):
        ours = time_woodstar(options, path, "", cells) if number % 2 else []
        theirs = {each: time_llama_cpp(options, path, each, cells) for each in dict.fromkeys(flags)}
        ours = ours or time_woodstar(options, path, "", cells)
        print(path.stem, json.dumps({"woodstar": ours, "llama.cpp": theirs}), file=sys.stderr)
        best = [max((rates[cell], each) for each, rates in theirs.items()) for cell in range(len(cells))]
        flags = [each for _, each in best]
        yield [(our_rate, their_rate) for our_rate, (their_rate, _) in zip(ours, best, strict=True)]


def table_row(options: argparse.Namespace, type: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WOODSTAR_CACHE"] = folder
        write_model(path := Path(folder, f"{type}.gguf"), type)
        os.sync()
        rounds = list(time_rounds(options, path))
    row = [type.upper()]
    for pairs in zip(*rounds, strict=True):
        speeds = " / ".join(f"{statistics.median(rates):.0f}" for rates in zip(*pairs, strict=True))
        row += [common.with_spread([ours / theirs for ours, theirs in pairs]), speeds]
    return row


if __name__ == "__main__":
    parser = common.make_parser(__doc__, files=())
    parser.add_argument("--types", nargs="+", default=TYPES, choices=TYPES)
    parser.add_argument("--prompt", type=int, default=128, help="tokens")
    parser.add_argument("--decode", type=int, default=32, help="tokens")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    head = ["Type", f"Prompt of {given.prompt}", "Tokens/s", f"Decode {given.decode}", "Tokens/s"]
    common.print_table(head, (table_row(given, type) for type in given.types))
