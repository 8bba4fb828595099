"""mimalloc-bench's programs, built elsewhere: all of those in its bench/ folder that time an allocator and need no
download. The arguments are the suite's own, but that those which set a run's length are smaller."""

import argparse
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import common
from benchmarks.allocator import runs
from benchmarks.allocator.runs import Run


def wall_time(run: Run) -> float:
    return run.seconds


def reported(pattern: str, work: float) -> Callable[[Run], float]:
    """For a program that runs for a fixed time and prints a rate: the seconds that so much work would take."""
    return lambda run: work / float(re.findall(pattern, run.output)[-1])


LARSON = ("1 8 1000 5000 100 4141 {threads}", reported(r"Throughput = *(\d+)", 1e8))
PROGRAMS = {
    "cfrac": ("4175854468428823461287345719873461987343", wall_time),
    "espresso": ("{source}/espresso/largest.espresso", wall_time),
    "barnes": ("", wall_time),
    "alloc-test": ("{threads}", wall_time),
    "larson": LARSON,
    "larson-sized": LARSON,
    "xmalloc-test": ("-w {threads} -t 1 -s 64", reported(r"free/sec: ([\d.]+) M", 100)),
    "cache-scratch": ("{threads} 300 1 2000000 {threads}", wall_time),
    "cache-thrash": ("{threads} 300 1 2000000 {threads}", wall_time),
    "malloc-large": ("", wall_time),
    "mstress": ("{threads} 50 25", wall_time),
    "rptest": ("{threads} 0 1 2 100 1000 100 8 16000", reported(r"(\d+) memory ops", 1e7)),
    "glibc-simple": ("", wall_time),
    "glibc-thread": ("{threads}", reported(r"(\d+) iterations", 1e8)),
}


def measure(options: argparse.Namespace, name: str) -> dict[str, runs.Figures]:
    arguments, seconds = PROGRAMS[name]
    source = options.source.resolve() / "bench"
    command = [options.built.resolve() / name]
    command += [part.format(threads=options.threads, source=source) for part in arguments.split()]
    stdin = (source / "barnes/input").read_text() if name == "barnes" else ""
    done = runs.alternate(options, partial(runs.run, command=command, stdin=stdin))
    return {"Seconds": runs.figures(done, seconds), "Peak MB": runs.figures(done, lambda run: run.peak_mb)}


def suite(options: argparse.Namespace) -> None:
    """Time and peak memory on mimalloc-bench."""
    kept: Path | None = options.keep
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    results |= {name: measure(options, name) for name in options.programs}
    if kept:
        kept.write_text(json.dumps(results))
    for figure, digits in (("Seconds", 2), ("Peak MB", 1)):
        table = {name: result[figure] for name, result in results.items()}
        table["Geometric mean"] = {
            name: list(map(geometric_mean, zip(*(row[name] for row in table.values()), strict=True)))
            for name in options.allocators
        }
        *programs, mean = table.items()
        rows = [runs.table_row(*program, digits) for program in programs]
        rows.append(runs.table_row(*mean, digits, record_as=f"mimalloc-bench over the best peer, {figure}"))
        common.print_table([figure, *options.allocators, "Ours / best peer"], rows)
