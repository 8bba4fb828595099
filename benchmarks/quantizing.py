"""The quantizer beside llama.cpp: whether that runs each recipe's file, how long a recipe takes, and `mixed`."""

import argparse
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import gguf
import numpy as np

import woodstar
from benchmarks import common, speed
from benchmarks.accuracy import divergence
from benchmarks.random_models import MINICPM5, Shapes, write_random_model
from benchmarks.startup import COMMAND, watch
from woodstar.formats.quants import FIXED_RECIPES

SMALL = {
    "dense": Shapes(layers=16, width=256, hidden=512, heads=4, kv_heads=1, outputs=1024),
    "MoE": Shapes(layers=4, width=256, hidden=256, heads=4, kv_heads=2, outputs=1024, experts=8, used=8),
    "odd widths": Shapes(layers=4, width=192, hidden=512, heads=3, kv_heads=3, outputs=1024),
}


def quantize(options: argparse.Namespace, source: Path, out: Path, *flags: object) -> dict:
    return common.run_for_json([COMMAND, "quantize", source, "-o", out, "-t", options.threads, "--json", *flags])


def quantize_theirs(options: argparse.Namespace, source: Path, out: Path, recipe: str) -> float:
    return common.run_for_json(
        common.peer_command(options, "llama_quantize_peer.py", source, out, recipe, options.threads)
    )


def types_in(path: Path) -> dict[str, str]:
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def their_logits(options: argparse.Namespace, path: Path, ids: np.ndarray) -> np.ndarray:
    np.save(ids_path := path.with_name("ids.npy"), ids[None])
    saved = path.with_name("logits.npy")
    arguments = path, "--threads", options.threads, "--logits", ids_path, saved
    common.run_for_json(common.peer_command(options, "llama_cpp_peer.py", *arguments))
    return np.load(saved)[0]


def our_logits(options: argparse.Namespace, path: Path, ids: np.ndarray) -> np.ndarray:
    with woodstar.LLM(path, threads=options.threads) as llm:
        return llm.logits(ids)


def difference(logits: np.ndarray, expected: np.ndarray) -> str:
    """Its root mean square, over the logits' spread."""
    return f"{np.sqrt(np.mean(np.square(logits - expected))) / expected.std():.1%}"


def recipes(options: argparse.Namespace, folder: Path) -> None:
    sources = [write_random_model(folder / f"{name}.gguf", shapes) for name, shapes in SMALL.items()]
    ours, theirs, ids = folder / "ours.gguf", folder / "theirs.gguf", np.random.default_rng(0).integers(0, 1024, 40)

    def cell(source: Path, recipe: str) -> str:
        flags = ("--size", source.stat().st_size // 3) if recipe == "size" else ("--quant", recipe)
        quantize(options, source, ours, *flags)
        shown = difference(our_logits(options, ours, ids), their_logits(options, ours, ids))
        if recipe not in FIXED_RECIPES or recipe == "q2_k_s":  # which llama.cpp makes only with an importance matrix
            return shown
        quantize_theirs(options, source, theirs, recipe)
        differing = types_in(ours).items() - types_in(theirs).items()
        return f"{shown}, {len(differing)} types differ" if differing else f"{shown}, same types"

    names = options.recipes or (*FIXED_RECIPES, "mixed", "size")
    rows = ([recipe, *(cell(x, recipe) for x in sources)] for recipe in names)
    common.print_table(["Logits differ from llama.cpp's by", *SMALL], rows)


def times(options: argparse.Namespace, folder: Path) -> None:
    """Ours is the whole command. llama.cpp's leaves out starting a process and loading its library."""

    def row(source: Path, recipe: str) -> list[str]:
        rounds, out = [], folder / "out.gguf"
        for _ in range(options.rounds):
            began = perf_counter()
            quantize(options, source, out, "--quant", recipe)
            ours = perf_counter() - began
            out.unlink()
            rounds.append((ours, quantize_theirs(options, source, out, recipe)))
            out.unlink()
        medians = (f"{statistics.median(each):.1f}" for each in zip(*rounds, strict=True))
        return [source.stem, recipe, *medians, common.with_spread([ours / theirs for ours, theirs in rounds])]

    names = options.recipes or ("q8_0", "q4_0", "q4_1", "q4_k_m")
    rows = (row(common.model_path(options, file), recipe) for file in options.files for recipe in names)
    common.print_table(["Model", "Recipe", "Woodstar, s", "llama.cpp, s", "Ratio (spread)"], rows)


def mixed(options: argparse.Namespace, folder: Path) -> None:
    """Set WOODSTAR_ISA, and LLAMA_CPP_LIB_PATH, to compare on fewer of the CPU's features."""
    source, path = common.model_path(options, "minicpm5-random"), common.model_path(options, "minicpm5-mixed")
    if not path.exists():
        quantize(options, write_random_model(source, MINICPM5), path, "--quant", "mixed")
    ternary, original = list(types_in(path).values()).count("TQ2_0"), 2 * MINICPM5.weights()
    print(f"{path.stat().st_size:,} bytes, {original / path.stat().st_size:.2f}x smaller than bf16; {ternary} TQ2_0")
    command = [COMMAND, "bench", path, "-t", options.threads, "--prompt-tokens", 512, "-n", 8, "-r", 1]
    print(f"Peak memory for a prompt of 512 and decoding, from an empty cache: {watch(command)[1] / 2**30:.3f} GiB")
    print(common.run_for_json(common.peer_command(options, "llama_cpp_peer.py", path, "--threads", 1))["features"])

    def rounds() -> Iterator[list[float]]:
        cells = [speed.Cell(0, 32)]
        for _ in range(options.rounds):
            theirs = (speed.time_llama_cpp(options, path, flags, cells)[0] for flags in ("", "--no-repack"))
            yield [speed.time_woodstar(options, path, "", cells)[0], max(theirs)]

    rates = list(rounds())
    shown = [
        *(f"{statistics.median(x):.2f}" for x in zip(*rates, strict=True)),
        common.with_spread([a / b for a, b in rates]),
    ]
    common.print_table(["Woodstar, tokens/s", "llama.cpp", "Ratio (spread)"], [shown])


def ternary(options: argparse.Namespace, folder: Path) -> None:
    source, path = common.model_path(options, "granite-f16"), folder / "mixed.gguf"
    report = quantize(options, source, path, "--quant", "mixed", "--ternary-gate", options.gate)
    print(*(f"{x['name']}: {x['reason']}" for x in report["tensors"] if x["type"] == "tq2_0"), sep="\n")
    print(f"{list(types_in(path).values()).count('TQ2_0')} TQ2_0 tensors, which cost {report['ternary_divergence']}")
    ids = woodstar.Vocab.load(path).encode_array(Path(__file__).parents[1].joinpath("LICENSE").read_text()[2000:])[:256]
    # Each engine rounds its activations in its own way. With the same weights widened to f32, llama.cpp does not.
    quantize_theirs(options, path, widened := folder / "widened.gguf", "f32")
    exact, theirs = (their_logits(options, file, ids) for file in (widened, path))
    ours = our_logits(options, path, ids)
    pairs = {"Ours from f32's": (ours, exact), "Theirs from f32's": (theirs, exact), "Ours from theirs": (ours, theirs)}
    rows = ([name, difference(a, b), f"{divergence([b], [a]):.4f}"] for name, (a, b) in pairs.items())
    common.print_table(["Logits", "Difference", "KL divergence"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recipes, times, mixed, ternary)}
    parser = common.make_parser(__doc__, files=["granite-f16"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--recipes", nargs="+", help="only these; `size` stands for --size")
    parser.add_argument("--gate", type=float, default=0.85)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    for name in given.parts:
        with TemporaryDirectory(dir=given.peers) as scratch:
            os.environ["WOODSTAR_CACHE"] = str(Path(scratch, "cache"))
            parts[name](given, Path(scratch))
