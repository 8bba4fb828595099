"""Times Woodstar and its peers in alternating rounds, and reports the ratios.

A peer's figure for a cell is that of its best flags. Flags that fall well behind in a cell are not timed there again.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import woodstar
from benchmarks import common
from woodstar.llm import bench
from woodstar.llm.profiling import measure_limits


@dataclass(frozen=True)
class Cell:
    """After `depth` tokens, `steps` steps that each add `tokens` tokens to each of `sequences` sequences."""

    depth: int
    steps: int
    tokens: int = 1
    sequences: int = 1


CELLS = {
    "prompt": Cell(0, 1, tokens=512),
    "decode": Cell(0, 128),
    "deep": Cell(2048, 32),
    "batch": Cell(0, 64, sequences=8),
}
CONTENDING = 0.85  # of the best flags' speed

Rates = dict[str, dict[str, dict[str, dict[str, list[float]]]]]  # file, engine, cell, flags: a rate for each round


def time_woodstar(options: argparse.Namespace, path: Path, _: str, cells: Sequence[Cell]) -> list[float]:
    with woodstar.LLM(path, threads=options.threads) as llm:
        bench.warm_up(llm)
        return [
            bench.prompt_rate(llm, cell.tokens)
            if cell.tokens > 1
            else bench.decode_rate(llm, cell.steps, depth=cell.depth, sequences=cell.sequences)
            for cell in cells
        ]


def time_llama_cpp(options: argparse.Namespace, path: Path, flags: str, cells: Sequence[Cell]) -> list[float]:
    shapes = [part for c in cells for part in ("--time", c.depth, c.steps, c.tokens, c.sequences)]
    command = common.peer_command(
        options, "llama_cpp_peer.py", path, "--threads", options.threads, *flags.split(), *shapes
    )
    return list(common.run_for_json(command)["rates"])


def time_ik(options: argparse.Namespace, path: Path, flags: str, cells: Sequence[Cell]) -> list[float]:
    # llama-bench names a test by its prompt's length and its number of new tokens.
    tests = [(cell.tokens, 0) if cell.tokens > 1 else (cell.depth, cell.steps) for cell in cells]
    command = [options.ik, "-m", path, "-t", options.threads, "-r", 1, "-o", "json", "-p", 0, "-n", 0, *flags.split()]
    for prompt, new in tests:
        command += ["-gp", f"{prompt},{new}"] if prompt and new else ["-p", prompt] if prompt else ["-n", new]
    found = {(result["n_prompt"], result["n_gen"]): result["avg_ts"] for result in common.run_for_json(command)}
    return [found[test] for test in tests]


@dataclass(frozen=True)
class Engine:
    time: Callable[[argparse.Namespace, Path, str, Sequence[Cell]], list[float]]
    flags: Sequence[str]
    batches: bool = True


REPACKED = "-rtr 1 -mqkv 1 -muge 1"
ENGINES = {
    "woodstar": Engine(time_woodstar, [""]),
    "llama.cpp": Engine(time_llama_cpp, ["", "--no-repack", "--no-flash"]),
    "ik": Engine(time_ik, ["-fa 1", "-fa 0", f"-fa 1 {REPACKED}", f"-fa 0 {REPACKED}"], batches=False),
}


def contends(flags: str, by_flags: dict[str, list[float]]) -> bool:
    best = max((statistics.median(rates) for rates in by_flags.values()), default=0)
    return flags not in by_flags or max(by_flags[flags]) >= CONTENDING * best


def run_round(options: argparse.Namespace, file: str, engines: Sequence[str], rates: Rates, survey: Rates) -> None:
    for name in engines:
        engine = ENGINES[name]
        cells = [c for c in options.cells if c != "batch" or (engine.batches and file.endswith("q4_0"))]
        known = {c: survey.get(file, {}).get(name, {}).get(c) or dict(rates[file][name][c]) for c in cells}
        for flags in engine.flags:
            if chosen := [cell for cell in cells if contends(flags, known[cell])]:
                found = engine.time(options, common.model_path(options, file), flags, [CELLS[cell] for cell in chosen])
                for cell, rate in zip(chosen, found, strict=True):
                    rates[file][name][cell].setdefault(flags, []).append(rate)
                print(file, name, flags, {c: round(r, 1) for c, r in zip(chosen, found, strict=True)}, file=sys.stderr)


def best_flags(by_flags: dict[str, list[float]]) -> tuple[str, list[float]]:
    """Among those that were timed in every round."""
    return max(by_flags.items(), key=lambda item: (len(item[1]), statistics.median(item[1])))


def ratios(rates: Rates, file: str, peer: str, cell: str) -> list[float]:
    ours, theirs = (best_flags(rates[file][engine][cell])[1] for engine in ("woodstar", peer))
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def table_rows(rates: Rates, peer: str, cell: str) -> Iterator[list[str]]:
    medians = []
    for file in (file for file in rates if rates[file][peer].get(cell)):
        flags, theirs = best_flags(rates[file][peer][cell])
        found = ratios(rates, file, peer, cell)
        medians.append(statistics.median(found))
        speeds = (f"{statistics.median(each):.1f}" for each in (rates[file]["woodstar"][cell][""], theirs))
        yield [file, *speeds, common.with_spread(found), flags]
    common.record(f"{cell} over {peer}", statistics.geometric_mean(medians))
    common.record(f"{cell} over {peer}, lowest file", min(medians))
    yield ["geometric mean", "", "", f"{statistics.geometric_mean(medians):.2f}", ""]


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-bench; without it that peer is left out")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--save", type=Path, help="write every rate to this JSON file")
    parser.add_argument("--survey", type=Path, help="a file from --save that says which flags contend on this machine")
    options = parser.parse_args()
    engines = [name for name in options.engines if name != "ik" or options.ik]
    survey = json.loads(options.survey.read_text()) if options.survey else {}
    rates: Rates = {file: {name: defaultdict(dict) for name in engines} for file in options.files}
    for number in range(options.rounds):
        print(f"Round {number + 1}: memory reads at {measure_limits(options.threads).bytes_read / 1e9:.1f} GB/s")
        for file in options.files:
            run_round(options, file, engines[::-1] if number % 2 else engines, rates, survey)
        if options.save:
            options.save.write_text(json.dumps(rates))
    print(common.describe_machine(options.threads))
    for peer in (name for name in engines if name != "woodstar" and "woodstar" in engines):
        for cell in (cell for cell in options.cells if any(rates[file][peer].get(cell) for file in rates)):
            head = [f"{cell}, tokens/s", "Woodstar", peer, "Ratio (spread)", "Its best flags"]
            common.print_table(head, table_rows(rates, peer, cell))


if __name__ == "__main__":
    main()
