"""KL divergence at equal size: our `--size` files against llama.cpp's recipes with an importance matrix.

Both get the same calibration text, and llama.cpp scores both against the f16 model. Everything takes minutes, so files
and scores are kept in the peers' folder. Ours are made again after any change to Woodstar.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import woodstar
from benchmarks import common
from benchmarks.accuracy import divergence
from benchmarks.startup import COMMAND
from woodstar.quantize.evaluation import Estimate
from woodstar.quantize.plot import Point, write_plot
from woodstar.store.fingerprints import build_hash

RECIPES = ("q3_k_m", "q4_0", "q4_k_m")
PIECES, PIECE_CHARACTERS = 32, 2000  # of the calibration text: about 16,000 tokens


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


class Model:
    def __init__(self, options: argparse.Namespace, name: str) -> None:
        self.options, self.base = options, common.model_path(options, f"{name}-f16")
        self.folder = Path(options.peers, "quantized", f"{name}-{digest(options.calibration)}")
        self.folder.mkdir(parents=True, exist_ok=True)
        # llama-imatrix reads a file from its start, so both get a file that they read about whole.
        whole, self.text = options.calibration.read_text(encoding="utf-8"), self.folder / "calibration.txt"
        pieces = (whole[i * len(whole) // PIECES :][:PIECE_CHARACTERS] for i in range(PIECES))
        self.text.write_text("\n".join(pieces), encoding="utf-8")

    def kept(self, name: str, before: list[object], after: list[object]) -> Path:
        """Runs a command, with the name of its output between these arguments, unless that is there already."""
        if not (path := self.folder / name).exists():
            partial = path.with_name(f"partial-{name}")
            subprocess.run(list(map(str, [*before, partial, *after])), check=True, capture_output=True)
            partial.rename(path)
        return path

    def theirs(self, recipe: str) -> Path:
        tools, threads = self.options.peers / "bin", self.options.threads
        reading = [
            tools / "llama-imatrix",
            "-m",
            self.base,
            "-f",
            self.text,
            "-c",
            512,
            "-t",
            threads,
            "--no-ppl",
            "-o",
        ]
        imatrix = self.kept("imatrix.gguf", reading, [])
        return self.kept(
            f"{recipe}.gguf", [tools / "llama-quantize", "--imatrix", imatrix, self.base], [recipe, threads]
        )

    def ours(self, recipe: str) -> Path:
        if not (path := self.folder / f"{recipe}-woodstar-{build_hash()[:8]}.gguf").exists():
            size, threads = self.theirs(recipe).stat().st_size, self.options.threads
            options = ["--size", size, "--calibration", self.text, "-t", threads]
            common.run_for_json([COMMAND, "quantize", self.base, "-o", path, "--json", *options])
        return path

    def score(self, file: Path, text: Path) -> Estimate:
        """Over the second halves of 512-token chunks."""
        stem = f"{digest(text)}-{self.options.chunks}"
        if not (kept := self.folder / f"{file.stem}-{digest(file)}-{stem}.json").exists():
            tokens = woodstar.Vocab.load(self.base).encode_array(text.read_text(encoding="utf-8"))
            starts = np.arange(self.options.chunks) * len(tokens) // self.options.chunks
            np.save(ids := self.folder / f"ids-{stem}.npy", tokens[starts[:, None] + np.arange(512)])

            def scoring(model: Path) -> list[str]:
                arguments = model, "--threads", self.options.threads, "--logits", ids
                return common.peer_command(self.options, "llama_cpp_peer.py", *arguments)

            base = np.load(self.kept(f"logits-{stem}.npy", [*scoring(self.base)], []), mmap_mode="r")
            with TemporaryDirectory(dir=self.folder) as folder:
                common.run_for_json([*scoring(file), path := Path(folder, "logits.npy")])
                pairs = zip(base, np.load(path, mmap_mode="r"), strict=True)
                kept.write_text(json.dumps([divergence([p[256:]], [q[256:]]) for p, q in pairs]))
        return Estimate.of(json.loads(kept.read_text()))


def main() -> None:
    parser = common.make_parser(__doc__, files=list(common.HUB_NAMES))
    parser.add_argument("--calibration", type=Path, required=True, help="such as WikiText-2's validation split")
    parser.add_argument("--texts", type=Path, nargs="+", required=True, help="the texts to score on")
    parser.add_argument("--recipes", nargs="+", default=RECIPES)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    models, panels = {name: Model(options, name) for name in options.files}, {}
    for text in options.texts:
        rows, ratios = [], []
        for name, model in models.items():
            series = panels[f"{name}, {text.stem}"] = {"llama.cpp": [], "Woodstar": []}
            for recipe in options.recipes:
                files = model.theirs(recipe), model.ours(recipe)
                sizes, scores = [file.stat().st_size for file in files], [model.score(file, text) for file in files]
                for points, label, size, score in zip(
                    series.values(), (recipe.upper(), ""), sizes, scores, strict=True
                ):
                    points.append(Point(label, size, score.value, score.standard_error or 0))
                ratios.append(scores[1].value / scores[0].value)
                shown = (f"{score.value:.4f} ± {score.standard_error or 0:.4f}" for score in scores)
                rows.append([name, recipe.upper(), *(f"{x / 1e6:.2f}" for x in sizes), *shown, f"{ratios[-1]:.2f}"])
        rows.append(["geometric mean", *[""] * 5, f"{statistics.geometric_mean(ratios):.2f}"])
        common.print_table([text.name, "Recipe", "Their MB", "Ours", "Their KL", "Ours", "Ratio"], rows)
    if options.plot:
        write_plot(options.plot, panels)


if __name__ == "__main__":
    main()
