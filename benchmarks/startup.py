"""From a warm cache: the time from starting a process to its first text, and its peak resident memory."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter

import woodstar
from benchmarks import common

COMMAND = Path(sys.executable).with_name("woodstar")
QUESTION = "Why is the sky blue?"
LONG_PROMPT = "The quick brown fox jumps over the lazy dog, and then it runs back again. " * 120
NEW_TOKENS = 64


def watch(command: Sequence[object]) -> tuple[float, int]:
    """The seconds to the first byte of output, and the peak resident bytes."""
    began = perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    answered = process.stdout.read(1)
    seconds = perf_counter() - began
    process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status or not answered:
        raise SystemExit(f"{command} failed")
    return seconds, usage.ru_maxrss * 1024


def kv_bytes(path: Path) -> int:
    """`inspect` loads no weights, so this process stays small: a child's peak starts at its parent's."""
    context = len(woodstar.Vocab.load(path).encode(LONG_PROMPT)) + NEW_TOKENS
    return int(common.run_for_json([COMMAND, "inspect", path, "--context", context, "--json"])["memory"]["kv_bytes"])


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for file in options.files:
        path = common.model_path(options, file)
        run = [COMMAND, "run", path, "-t", options.threads, "--temperature", 0]
        ours = [*run, "-n", 2, "-p", QUESTION]
        theirs = common.peer_command(options, "first_token.py", path, options.threads, QUESTION)
        rounds = [(watch(ours)[0], watch(theirs)[0]) for _ in range(options.rounds + 1)][1:]
        peak = watch([*run, "--raw", "--ignore-eos", "-n", NEW_TOKENS, "-p", LONG_PROMPT])[1]
        sizes = path.stat().st_size, kv_bytes(path)
        common.record(f"time to the first token over llama.cpp's, {file}", *(a / b for a, b in rounds))
        common.record(f"MB beyond the file and the KV cache, {file}", (peak - sum(sizes)) / 1e6)
        times = (f"{statistics.median(each):.2f}" for each in zip(*rounds, strict=True))
        yield [file, *times, *(f"{size / 1e6:,.0f}" for size in (peak, *sizes, peak - sum(sizes)))]


if __name__ == "__main__":
    parser = common.make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    head = ["Model", "First token, s", "llama-cpp-python, s", "Peak, MB", "File", "KV cache", "The rest"]
    common.print_table(head, rows(given))
