"""`woodstar serve` through bare sockets: its speed beside the library's, stalls, reuse, and requests per second."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import woodstar
from benchmarks import common
from benchmarks.server_process import Call, Server, request, started

CLIENTS = 8
TOPICS = "tides", "bread", "glaciers", "chess", "owls", "bridges", "violins", "volcanoes"
GREEDY = {"temperature": 0, "ignore_eos": True}
rng = random.Random(0)


@contextmanager
def serving(options: argparse.Namespace, file: str, workers: int = 1) -> Iterator[Server]:
    flags = "--workers", workers, "--threads", max(1, options.threads // workers)
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder, "log"), common.model_path(options, file), *flags) as server,
    ):
        yield server


def random_ids(count: int) -> list[int]:
    return rng.choices(range(100, 30_000), k=count)


def question(topic: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": f"Write a long essay about {topic}."}]


def chat(server: Server, topic: str, tokens: int) -> Call:
    fields = {"max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
    return Call(server, request("/v1/chat/completions", {"messages": question(topic), **fields, **GREEDY}))


def complete(server: Server, prompt: list[int], **fields: object) -> Call:
    return Call(server, request("/v1/completions", {"prompt": prompt, **GREEDY, **fields}))


def usage(call: Call) -> Any:
    if call.status != 200:
        raise SystemExit(f"A request failed: {call.received[:500]!r}")
    return call.objects[-1]["usage"]


def finish_all(calls: list[Call]) -> list[Call]:
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(Call.finish, calls))


def decoding(options: argparse.Namespace) -> None:
    """Tokens per second by the wall clock, from the call or the first connection to the last byte."""
    llm = woodstar.LLM(common.model_path(options, options.small), threads=options.threads)

    def library() -> float:
        start = time.perf_counter()
        done = llm.chat(question(TOPICS[0]), max_tokens=options.tokens, **GREEDY)
        return done.usage.completion_tokens / (time.perf_counter() - start)

    def clients(count: int) -> float:
        calls = finish_all([chat(server, topic, options.tokens) for topic in TOPICS[:count]])
        seconds = max(call.end for call in calls) - calls[0].start
        return sum(usage(call)["completion_tokens"] for call in calls) / seconds

    ways: dict[str, Callable[[], float]] = {
        "The library": library,
        "One client": lambda: clients(1),
        f"{CLIENTS} clients": lambda: clients(CLIENTS),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    with serving(options, options.small) as server:
        for way in ways.values():
            way()  # after this, both sides have the prompts cached
        for number in range(options.rounds):
            for name in reversed(ways) if number % 2 else ways:
                rates[name].append(ways[name]())
    ratios = [[b / a for a, b in zip(*pair, strict=True)] for pair in pairwise(rates.values())]
    cells = ["", *map(common.with_spread, ratios)]
    rows = ([name, common.with_spread(rates[name], 0), cell] for name, cell in zip(ways, cells, strict=True))
    common.print_table([options.small, "Tokens/s (spread)", "Times the row above"], rows)


def stalls(options: argparse.Namespace) -> None:
    """The gaps in one client's stream, from another's sending a prompt of 4,000 tokens to its first token."""

    def measure(server: Server) -> list[object]:
        # One certain token that has text, so that every step gives the stream an event.
        streaming = complete(server, random_ids(20), max_tokens=4000, stream=True, logit_bias={"1000": 100})
        with streaming.socket, ThreadPoolExecutor(1) as pool:
            while len(streaming.arrivals) < 10:
                streaming.receive()
            first, prompt = len(streaming.arrivals) - 1, random_ids(4000)
            other = pool.submit(lambda: complete(server, prompt, max_tokens=1).finish())
            while not other.done():
                if not streaming.receive():
                    raise SystemExit("The stream ended before the prompt was read.")
        times = [when for when, data in streaming.arrivals[first:] if b"data: " in data]
        gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)]
        long = other.result()
        speed = usage(long)["prompt_tokens"] / (long.end - long.start)
        return [f"{max(gaps):.0f}", f"{statistics.median(gaps):.0f}", f"{speed:.0f}"]

    with serving(options, options.small) as server:
        rows = ([number + 1, *measure(server)] for number in range(3))
        common.print_table(["Round", "Longest gap, ms", "Median gap, ms", "The prompt's tokens/s"], rows)


def reuse(options: argparse.Namespace) -> None:
    """Two prompts share 1,000 tokens. The second's answer must be the same after the first, cold, and in company."""

    def rows(sampling: dict[str, object]) -> Iterator[list[object]]:
        prefix, fields = random_ids(1000), {"max_tokens": 48, "logprobs": 0, **sampling}
        prompts = [prefix + random_ids(20) for _ in range(CLIENTS)]
        with serving(options, options.small) as server:
            calls = {"Cold": complete(server, prompts[0], **fields).finish()}
        with serving(options, options.small) as server:
            complete(server, prompts[1], max_tokens=1).finish()
            calls["After the other"] = complete(server, prompts[0], **fields).finish()
            calls["Among seven others"] = finish_all([complete(server, one, **fields) for one in prompts])[0]
        for name, call in calls.items():
            cached = usage(call)["prompt_tokens_details"]["cached_tokens"]
            if call.objects[0]["choices"] != calls["Cold"].objects[0]["choices"]:
                raise SystemExit(f"{name}, the answer or its log probabilities differ.")
            yield [sampling, name, cached, f"{call.objects[0]['timings']['prompt_ms']:.0f}"]

    samplings: list[dict[str, object]] = [{"temperature": 0}, {"temperature": 1, "seed": 7}]
    head = ["Sampling", "The same answer", "Cached, of 1,020", "Prompt, ms"]
    common.print_table(head, (row for sampling in samplings for row in rows(sampling)))


def requests(options: argparse.Namespace) -> None:
    """Each of 8 clients sends one request after another: 32 fresh tokens of prompt, and 16 of answer."""
    each = -(-options.requests // (2 * CLIENTS))

    def client(server: Server) -> list[Call]:
        return [complete(server, random_ids(32), max_tokens=16).finish() for _ in range(each)]

    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        servers = {workers: stack.enter_context(serving(options, options.large, workers)) for workers in (1, 2)}
        seconds = dict.fromkeys(servers, 0.0)
        latencies: dict[int, list[float]] = {workers: [] for workers in servers}
        for workers in 1, 2, 2, 1:
            start = time.perf_counter()
            calls = [call for calls in pool.map(client, [servers[workers]] * CLIENTS) for call in calls]
            seconds[workers] += time.perf_counter() - start
            latencies[workers] += [call.end - call.start for call in calls if usage(call)]
    rows = []
    for workers, times in latencies.items():
        cuts = statistics.quantiles(times, n=100, method="inclusive")
        rows.append([workers, len(times), f"{len(times) / seconds[workers]:.2f}", f"{cuts[49]:.2f}", f"{cuts[98]:.2f}"])
    common.print_table([f"Workers, {options.large}", "Requests", "Per second", "Median, s", "99th percentile, s"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decoding, stalls, reuse, requests)}
    parser = common.make_parser(__doc__, ["smol-q8_0", "granite-q4_0"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=7, help="of decoding")
    parser.add_argument("--tokens", type=int, default=128, help="of each answer in decoding")
    parser.add_argument("--requests", type=int, default=128, help="for each number of workers, on the last file")
    given = parser.parse_args()
    given.small, given.large = given.files[0], given.files[-1]
    print(common.describe_machine(given.threads))
    for part in given.parts:
        parts[part](given)
