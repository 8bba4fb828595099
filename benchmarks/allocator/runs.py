"""Runs a command under each allocator in turn."""

import argparse
import statistics
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from benchmarks import common
from woodstar.cli.malloc import library_path

# From Debian's libmimalloc2.0, libjemalloc2 and libtcmalloc-minimal4.
PEERS = {"mimalloc": "libmimalloc.so.2", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}
OURS = "woodstar"

T = TypeVar("T")
Figures = dict[str, list[float]]  # for each allocator, one of each round


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: str


def preload(allocator: str) -> str:
    if allocator == "glibc":
        return ""
    if allocator == OURS:
        return str(library_path("mt"))
    path = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), PEERS[allocator])
    if not path.exists():
        raise SystemExit(f"{path} is missing, and the loader would go on with glibc's allocator.")
    return str(path)


def run(library: str, command: Sequence[object], stdin: str = "") -> Run:
    """Through GNU time, because a child's peak memory starts at its parent's."""
    with tempfile.TemporaryDirectory() as folder:
        peak = Path(folder, "peak")
        parts = list(map(str, ["/usr/bin/time", "-f", "%M", "-o", peak, "env", f"LD_PRELOAD={library}", *command]))
        began = perf_counter()
        done = subprocess.run(parts, input=stdin, capture_output=True, text=True, cwd=folder, check=False)
        seconds = perf_counter() - began
        if done.returncode:
            raise SystemExit(f"{' '.join(parts)} failed:\n{done.stderr[-2000:]}")
        return Run(seconds, int(peak.read_text()) * 1024 / 1e6, done.stdout)


def alternate(options: argparse.Namespace, once: Callable[[str], T]) -> dict[str, list[T]]:
    """`once` gets an allocator's library. Each round starts with another."""
    names = options.allocators
    runs: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(options.rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            runs[name].append(once(preload(name)))
    return runs


def figures(runs: dict[str, list[T]], figure: Callable[[T], float]) -> Figures:
    return {name: list(map(figure, each)) for name, each in runs.items()}


def ratios(row: Figures, rivals: Iterable[str]) -> list[float]:
    """Ours over the rival with the lowest median, round by round."""
    present = [row[name] for name in rivals if name in row]
    if not present or OURS not in row:
        return []
    best = min(present, key=statistics.median)
    return [ours / theirs for ours, theirs in zip(row[OURS], best, strict=True)]


def table_row(name: str, row: Figures, digits: int, rivals: Iterable[str] = PEERS, record_as: str = "") -> list[str]:
    found = ratios(row, rivals)
    if found and record_as:
        common.record(record_as, *found)
    medians = (f"{statistics.median(each):.{digits}f}" for each in row.values())
    return [name, *medians, common.with_spread(found) if found else ""]
