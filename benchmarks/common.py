"""What the benchmarks share: where the peers and the reference files are, and how results are shown."""

import argparse
import json
import os
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from woodstar.runtime import _native

HUB_NAMES = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
PEERS = Path.home() / ".cache/woodstar-peers"
FIGURES_VARIABLE = "WOODSTAR_BENCHMARK_FIGURES"
FILES = [f"{model}-{type}" for model in HUB_NAMES for type in ("q8_0", "q4_0", "q4_k_m")]


def make_parser(description: str | None, files: Sequence[str] = tuple(FILES)) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--peers",
        type=Path,
        default=PEERS,
        help="a folder with venv/ (llama-cpp-python, torch, transformers) and models/ (the GGUF files)",
    )
    parser.add_argument("--files", nargs="+", default=files, help="names in models/, without .gguf")
    parser.add_argument("--threads", type=int, default=2)
    return parser


def model_path(options: argparse.Namespace, file: str) -> Path:
    return Path(options.peers, "models", f"{file}.gguf")


def peer_command(options: argparse.Namespace, script: str, *arguments: object) -> list[str]:
    """A script in peers/, run by the peers' own Python."""
    return [
        str(part) for part in (options.peers / "venv/bin/python", Path(__file__).parent / "peers" / script, *arguments)
    ]


def run_for_json(command: Sequence[object]) -> Any:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def describe_machine(threads: int) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    cpu = f"{fields.get('model name', 'Arm')} (family {fields.get('cpu family')}, model {fields.get('model')})"
    return f"{cpu}, kernel level {_native.kernel_levels()[-1]}, {threads} threads"


def with_spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def record(name: str, *values: float) -> None:
    """Hands the median to `python -m benchmarks`, if that is what runs this benchmark."""
    if path := os.environ.get(FIGURES_VARIABLE):
        with Path(path).open("a") as file:
            print(json.dumps([name, statistics.median(values)]), file=file)


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row as soon as it is known."""
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
