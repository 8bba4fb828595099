"""Mean KL divergence from transformers in f32: ours on the original weights, and ours and llama.cpp's on each file."""

import argparse
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import woodstar
from benchmarks.common import (
    HUB_NAMES,
    describe_machine,
    make_parser,
    model_path,
    peer_command,
    print_table,
    run_for_json,
)

Logits = NDArray[np.float32]


def log_probabilities(logits: Logits) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def divergence(reference: Iterable[Logits], other: Iterable[Logits]) -> float:
    """Over every position of every text."""
    pairs = (map(log_probabilities, pair) for pair in zip(reference, other, strict=True))
    return float(np.mean([(np.exp(p) * (p - q)).sum(axis=-1) for p, q in pairs]))


class Reference:
    """What the peers compute is kept, since it takes minutes."""

    def __init__(self, options: argparse.Namespace, model: str) -> None:
        self.options = options
        digest = hashlib.sha256(options.text.read_bytes()).hexdigest()[:12]
        self.folder = Path(options.peers, "logits", f"{model}-{digest}-{options.texts}x{options.tokens}")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ids_path, logits_path = self.folder / "ids.npy", self.folder / "transformers.npy"
        sizes = HUB_NAMES[model], options.text, options.texts, options.tokens
        self.logits = self.kept(logits_path, peer_command(options, "transformers_peer.py", *sizes, self.ids_path))

    @staticmethod
    def kept(path: Path, command: list[str]) -> Logits:
        if not path.exists():
            partial = path.with_name("partial.npy")
            run_for_json([*command, partial])
            partial.rename(path)
        return np.load(path, mmap_mode="r")

    def ours(self, model: str | Path, **settings: str) -> float:
        with woodstar.LLM(model, threads=self.options.threads, **settings) as llm:
            return divergence(self.logits, map(llm.logits, np.load(self.ids_path)))

    def llama_cpp(self, file: str) -> float:
        arguments = model_path(self.options, file), "--threads", self.options.threads, "--logits", self.ids_path
        command = peer_command(self.options, "llama_cpp_peer.py", *arguments)
        return divergence(self.logits, self.kept(self.folder / f"{file}.npy", command))


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for model, hub_name in HUB_NAMES.items():
        reference = Reference(options, model)
        for kv_type in ("f16", "q8_0"):
            found = reference.ours(hub_name, quant="original", kv_type=kv_type)
            yield [f"{model}, original weights, {kv_type} KV", f"{found:.2g}", "", ""]
        for file in (file for file in options.files if file.startswith(model)):
            ours, theirs = reference.ours(model_path(options, file)), reference.llama_cpp(file)
            yield [file, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}"]


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--text", type=Path, required=True, help="a long UTF-8 text, such as WikiText-2's test split")
    parser.add_argument("--texts", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=512)
    given = parser.parse_args()
    print(describe_machine(given.threads))
    print_table(["Model", "Woodstar", "llama.cpp", "Ratio"], rows(given))
