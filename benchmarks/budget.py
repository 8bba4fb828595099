"""Mixture-of-Experts models under a memory budget. Each part checks that the answer is that of a model in memory."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from mmap import mmap
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import woodstar
from benchmarks import common
from benchmarks.random_models import LARGE_MOE, Type, stored_bytes, write_random_model
from tests.llm.pools import with_pool
from woodstar.cli.config import PREFIX
from woodstar.llm import internals
from woodstar.llm.watching import trace_routes

RUNNER = PREFIX / "bin/woodstar-run"
SHARES = 0.25, 0.5, 1
PEAK = """
import json, re, sys, time, zlib
began = time.perf_counter()
import woodstar
from woodstar.llm import internals
path, options, prompt, new = json.loads(sys.argv[1])
llm = woodstar.LLM(path, **options)
facts = {"seconds": time.perf_counter() - began, "context": llm.context}
llm.generate([1], max_tokens=1)
facts["first_bytes"] = internals.pool_counts(llm).bytes_read
done = llm.generate(prompt, max_tokens=new, temperature=0.8, seed=1, ignore_eos=True)
facts |= {"tokens": done.token_ids, "rate": (new - 1) / done.usage.decode_seconds}
facts |= {"logits": zlib.crc32(llm.logits(done.token_ids[:8])), "prompt_rate": len(prompt) / done.usage.prompt_seconds}
print(json.dumps(facts | {"peak": int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024}))
"""


def text_tokens(options: argparse.Namespace, path: Path, count: int) -> list[int]:
    return woodstar.Vocab.load(path).encode(options.text.read_text(encoding="utf-8")[: 10 * count])[:count]


def drop_pages(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def in_process(path: Path, prompt: list[int], new: int, cache: str, **options: object) -> dict:
    command = [
        "env",
        f"WOODSTAR_CACHE={cache}",
        sys.executable,
        "-c",
        PEAK,
        json.dumps([str(path), options, prompt, new]),
    ]
    return common.run_for_json(command)


def compare_peaks(options: argparse.Namespace, path: Path, memory: str, prompt: list[int], new: int) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        runs = {
            name: in_process(path, prompt, new, cache, threads=options.threads, memory=budget)
            for name, budget in ((f"{memory}, empty cache", memory), (memory, memory), ("None", None))
        }
    if len({(tuple(run["tokens"]), run["logits"]) for run in runs.values()}) > 1:
        raise SystemExit("The budget changed the answer.")
    head = ["Budget", "Peak, MB", "Opens in, s", "Context", "First token reads, MB", "Prompt, tokens/s", "Decode"]
    rows = (
        [name, f"{x['peak'] / 1e6:,.0f}", f"{x['seconds']:.2f}", x["context"], f"{x['first_bytes'] / 1e6:,.1f}"]
        + [f"{x[rate]:.1f}" for rate in ("prompt_rate", "rate")]
        for name, x in runs.items()
    )
    common.print_table(head, rows)


def peak(options: argparse.Namespace, path: Path) -> None:
    """A prompt that nearly fills the context."""
    with tempfile.TemporaryDirectory() as cache:
        context = in_process(path, [1], 2, cache, threads=options.threads, memory="520MB")["context"]
    compare_peaks(options, path, "520MB", text_tokens(options, path, context - 160), 64)


def large(options: argparse.Namespace, _: Path) -> None:
    path = write_random_model(options.peers / "models/large-moe.gguf", LARGE_MOE, Type.Q4_0)
    chosen_bytes = stored_bytes(LARGE_MOE.layers * LARGE_MOE.used * 3 * LARGE_MOE.width * LARGE_MOE.hidden, Type.Q4_0)
    os.sync()  # or the first run would share the machine with its writing
    print(f"\n{path.stat().st_size / 1e9:.2f} GB, of which a token chooses {chosen_bytes / 1e6:,.1f} MB of experts.")
    compare_peaks(options, path, "3GB", list(range(100, 164)), 8)


def lru_hits(routes: np.ndarray, capacity: int, skipped: int) -> float:
    """`routes` is [tokens, layers, k], with a number for each expert of the whole model."""
    held, hits = OrderedDict[int, None](), 0
    for token, layers in enumerate(routes.tolist()):
        for chosen in layers:
            hits += sum(expert in held for expert in chosen) * (token >= skipped)
            for expert in sorted(chosen, key=lambda expert: expert not in held):
                held[expert] = None
                held.move_to_end(expert)
                if len(held) > capacity:
                    held.popitem(last=False)
    return hits / routes[skipped:].size


def hits(options: argparse.Namespace, path: Path) -> None:
    """A token at a time, with no guesses. The fixed set is the best that there is, as it knows the text beforehand."""
    tokens, skipped = text_tokens(options, path, 1024), 32
    with woodstar.LLM(path, threads=options.threads) as llm:
        by_layer, layout = trace_routes(llm, tokens), llm._manifest.layout
    experts = layout.pageable[0].shape[0]
    routes = np.stack([chosen + experts * layer for layer, chosen in enumerate(by_layer.values())], 1)
    expert_bytes = sum(x.size for x in layout.pageable) / (experts * len(by_layer))

    def rows() -> Iterator[list[str]]:
        for share in SHARES[:2]:
            size = int(share * layout.size)
            with with_pool(path, size, threads=options.threads, guesses=False) as llm:
                sequence, logits = llm._scheduler.store.new_sequence(), np.empty((1, llm._manifest.outputs), np.float32)
                for number, token in enumerate(tokens):
                    if number == skipped:
                        before = internals.pool_counts(llm)
                    internals.native_context(llm).step([(sequence, [token], 1)], logits)
                counts = internals.pool_counts(llm).since(before)
            capacity = int(size / expert_bytes)
            fixed = np.sort(np.bincount(routes[skipped:].ravel()))[-capacity:].sum() / routes[skipped:].size
            rates = counts.hits / counts.uses, lru_hits(routes, capacity, skipped), fixed
            yield [f"{share:.0%}", *(f"{rate:.1%}" for rate in rates)]

    common.print_table(["Pool, of the model", "Hits", "LRU", "The most used"], rows())


def disk_rate(path: Path) -> float:
    """The best of a few ways to read up to 2 GB of the file past the cache, in bytes per second."""
    size, rates = min(path.stat().st_size, 2 << 30), []
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    for threads, piece in (1, 16 << 20), (4, 1 << 20), (8, 4 << 20):

        def read(number: int, threads: int = threads, piece: int = piece) -> int:
            buffer = mmap(-1, piece)
            return sum(os.preadv(file, [buffer], offset) for offset in range(number * piece, size, threads * piece))

        began = perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            rates.append(sum(pool.map(read, range(threads))) / (perf_counter() - began))
    os.close(file)
    return max(rates)


def decode_from_disk(options: argparse.Namespace, path: Path, size: int, prompt: list[int], **how: bool) -> list[float]:
    """Tokens per second, bytes per second, and the share of the time that it stalled."""
    with with_pool(path, size, threads=options.threads, **how) as llm, ThreadPoolExecutor(1) as helper:
        drop_pages(path)
        llm.generate(prompt, max_tokens=1)
        before, is_done = internals.pool_counts(llm), []

        def keep_out() -> None:
            with path.open("rb") as file:
                while not is_done and not how["reads_directly"]:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    sleep(0.05)

        helper.submit(keep_out)
        began = perf_counter()
        llm.generate(prompt, max_tokens=options.tokens, temperature=0.8, seed=1, ignore_eos=True)
        seconds, counts = perf_counter() - began, internals.pool_counts(llm).since(before)
        is_done.append(True)
    return [options.tokens / seconds, counts.bytes_read / seconds, counts.stalled_seconds / seconds]


def disk(options: argparse.Namespace, gguf: Path) -> None:
    """Decoding after a prompt of real text, with the file's pages dropped and kept out of the cache."""
    prompt = text_tokens(options, gguf, 128)
    ways = {
        "Direct": {"reads_directly": True, "guesses": True},
        "Direct, no guesses": {"reads_directly": True, "guesses": False},
        "Page cache": {"reads_directly": False, "guesses": True},
    }

    def rows(path: Path) -> Iterator[list[str]]:
        for share in SHARES:
            limits, runs = [], {name: [] for name in ways}
            for _ in range(options.rounds):
                limits.append(disk_rate(path))
                for name, how in ways.items():
                    runs[name].append(decode_from_disk(options, path, int(share * path.stat().st_size), prompt, **how))
            for name, each in runs.items():
                speed, rate, stalled = np.median(each, axis=0)
                of_disk = common.with_spread([run[1] / limit for run, limit in zip(each, limits, strict=True)])
                figures = (
                    f"{speed:.1f}",
                    f"{stalled:.0%}",
                    f"{rate / 1e9:.2f}",
                    f"{statistics.median(limits) / 1e9:.2f}",
                )
                yield [path.suffix, f"{share:.0%}", name, *figures, of_disk]

    with tempfile.TemporaryDirectory(dir=gguf.parent) as folder:
        os.environ["WOODSTAR_CACHE"] = folder  # or the pool would read the cache's packed copy
        woodstar.compile(gguf, output=(bundle := Path(folder, "model.wsb")))
        head = ["File", "Pool", "Reads", "Tokens/s", "Stalled", "GB/s", "The disk's GB/s", "Share of that"]
        common.print_table(head, (row for path in (gguf, bundle) for row in rows(path)))
        del os.environ["WOODSTAR_CACHE"]


def sharing(options: argparse.Namespace, path: Path) -> None:
    code = """
import sys, woodstar
from woodstar.llm import internals
llm = woodstar.LLM(sys.argv[1], threads=1)
llm.chat([{"role": "user", "content": "Why is the sky blue?"}], max_tokens=16)
print(internals.kv_bytes(llm), flush=True)
sys.stdin.read()
"""
    woodstar.LLM(path).close()
    with ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", code, path], stdin=-1, stdout=-1))
            for _ in range(8)
        ]
        kv = sum(int(process.stdout.readline()) for process in processes)
        reports = (Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
        pss = sum(int(re.search(r"Pss:\s*(\d+)", report)[1]) * 1024 for report in reports)
    sizes = pss, path.stat().st_size, kv, (pss - path.stat().st_size - kv) / len(processes)
    common.print_table(
        ["Eight processes' PSS, MB", "Weights", "KV state", "The rest, for each"], [[f"{x / 1e6:,.0f}" for x in sizes]]
    )


def runner(options: argparse.Namespace, path: Path) -> None:
    """woodstar-run: the time to load a bundle whose pages are cached, and its peak."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        woodstar.compile(path, output=(bundle := Path(folder, "model.wsb")))

        def run(*flags: object) -> tuple[str, float, float]:
            command = ["/usr/bin/time", "-f", "%M", RUNNER, bundle, "-t", options.threads, "--raw", "--profile", *flags]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
            return (
                done.stdout,
                float(re.search(r"Loaded in ([\d.]+)", done.stderr)[1]),
                int(done.stderr.split()[-1]) * 1024,
            )

        rows, answers = [], set()
        for budget in [], ["--memory", "520MB"]:
            answer, _, size = run("-p", options.text.read_text(encoding="utf-8")[:4000], "-n", 32, *budget)
            loads = [run("-p", "a", "-n", 1, *budget)[1] for _ in range(7)]
            rows.append([" ".join(budget) or "No budget", common.with_spread(loads), f"{size / 1e6:,.0f}"])
            answers.add(answer)
    if len(answers) > 1:
        raise SystemExit("The budget changed the answer.")
    common.print_table(["woodstar-run", "Loads in, ms", "Peak, MB"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peak, large, hits, disk, sharing, runner)}
    parser = common.make_parser(__doc__, ["granite-q8_0"])
    parser.add_argument("--text", type=Path, required=True, help="a long English text")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=32, help="to decode from disk")
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    for file in given.files:
        for name in given.parts:
            parts[name](given, common.model_path(given, file))
