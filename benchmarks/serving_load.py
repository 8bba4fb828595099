"""A steady load on two workers, with clients that leave, malformed requests, overload and a killed worker.

It fails unless every valid request outside that worker gets the library's answer, and memory ends flat.
Any model with a chat template will do; a tiny one keeps the load on the server and off the kernels.
"""

import argparse
import os
import random
import re
import signal
import socket
import struct
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import woodstar
from benchmarks import common
from benchmarks.server_process import Call, Server, request, started

WORKERS, PLACES = 2, 24  # places in each worker
PERIODS = 10  # each ends with a burst and a reading of memory
KILLED_IN = 3
FLAT = 0.02  # the growth allowed in the second half, while glibc's caches for each thread are still filling
CONVERSATIONS = 100  # more than the workers keep prefixes of
CHAT = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
MALFORMED = [
    b"\x00\xffnot HTTP\r\n\r\n",
    request(CHAT, b'{"messages": ['),
    request(CHAT, b"[" * 5000),
    request(CHAT, {"messages": [{"role": "user", "content": "a"}], "max_tokens": -1}),
    request(CHAT, {"messages": [{"role": "user", "content": "a"}], "json_schema": {"type": "banana"}}),
    request("/v1/completions", {"prompt": [10**9]}),
    request("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}),
    request("/nowhere", {}),
    request(CHAT, b"").replace(b"Length: 0", b"Length: 99000000"),
]


def chat_text(objects: list[Any]) -> str:
    choices = [one["choices"][0] for one in objects]
    if not choices[-1]["finish_reason"]:
        raise ValueError("no end")
    return "".join(choice.get("delta", choice.get("message")).get("content", "") for choice in choices)


def messages_text(objects: list[Any]) -> str:
    if objects[-1]["type"] not in ("message", "message_stop"):
        raise ValueError("no end")
    blocks = objects[0].get("content") or [one.get("delta", {}) for one in objects]
    return "".join(block.get("text", "") for block in blocks)


def responses_text(objects: list[Any]) -> str:
    output = objects[-1].get("response", objects[-1])["output"]
    return "".join(item["content"][0]["text"] for item in output if item["type"] == "message")


READERS: dict[str, Callable[[list[Any]], str]] = {
    CHAT: chat_text,
    "/v1/messages": messages_text,
    "/v1/responses": responses_text,
}


def make_cases(model: str, rng: random.Random) -> list[tuple[dict[str, Any], str]]:
    """Bodies that suit all three protocols, each with the library's answer."""
    cases = []
    with woodstar.LLM(model, threads=1) as llm:
        for seed in range(CONVERSATIONS):
            words = rng.choices(["owl", "猫", "tide", "<|im_end|>", "7"], k=rng.randrange(1, 60))
            messages, length = [{"role": "user", "content": " ".join(words)}], rng.randrange(1, 48)
            options = {"temperature": seed % 2, "seed": seed, "max_tokens": length}
            body = {"messages": messages, "input": messages, "max_output_tokens": length, **options}
            if seed % 5 == 0:
                format, options["json_schema"] = {"type": "json_schema", "schema": SCHEMA}, SCHEMA
                body |= {"response_format": format, "output_format": format, "text": {"format": format}}
            cases.append((body, llm.chat(messages, **options).text))
    return cases


def client_ports(pid: int) -> set[int]:
    """The far ends of a process's TCP connections."""
    files = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[2].partition(":")[2], 16) for row in rows if f"socket:[{row[9]}]" in files}


def resident_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class Load:
    """Each kind of request returns the name of its outcome. Those in capitals are failures."""

    def __init__(self, server: Server, model: str, pool: ThreadPoolExecutor) -> None:
        self.rng = random.Random(0)
        self.outcomes: Counter[str] = Counter()
        self._server, self._pool = server, pool
        self._cases = make_cases(model, self.rng)
        self._pending: list[Future[str]] = []
        self._doomed: set[int] = set()  # the ports of the clients whose worker is being killed

    def send_one(self) -> None:
        kind = self.rng.choices([self._valid, self._leaving, self._malformed], [6, 2, 2])[0]
        self._pending.append(self._pool.submit(kind, random.Random(self.rng.random())))

    def settle(self) -> None:
        self.outcomes.update(future.result() for future in self._pending)
        self._pending, self._doomed = [], set()

    def burst(self) -> None:
        """Three times as many as there are places. Each gets its answer or 429."""
        self.settle()
        self._finish_all(self._hold_back(3 * WORKERS * PLACES), may_be_refused=True)
        self.settle()

    def kill_a_worker(self) -> None:
        """With requests in it. It is stopped first, so that they can be listed."""
        self.settle()
        held = self._hold_back(PLACES // 2)
        victim = min(self._server.workers())
        os.kill(victim, signal.SIGSTOP)
        while Path(f"/proc/{victim}/stat").read_text().rpartition(")")[2].split()[0] != "T":
            time.sleep(0.01)
        self._doomed = client_ports(victim)
        self._finish_all(held)
        os.kill(victim, signal.SIGKILL)
        for _ in range(PLACES // 2):
            self.send_one()
        self.settle()

    def _hold_back(self, count: int) -> list[tuple[Call, str]]:
        """Requests that lack their last byte, so that all are in the server at once however fast the model is."""
        cases = self.rng.choices(self._cases, k=count)
        held = [(Call(self._server, request(CHAT, body)[:-1]), text) for body, text in cases]
        time.sleep(1)
        return held

    def _finish_all(self, held: list[tuple[Call, str]], *, may_be_refused: bool = False) -> None:
        for call, text in held:
            call.socket.send(b"}")
            self._pending.append(self._pool.submit(self._check, call, CHAT, text, may_be_refused))

    def _valid(self, rng: random.Random) -> str:
        path, (body, text) = rng.choice(list(READERS)), rng.choice(self._cases)
        return self._check(Call(self._server, request(path, body | {"stream": rng.random() < 0.5})), path, text)

    def _check(self, call: Call, path: str, text: str, may_be_refused: bool = False) -> str:
        try:
            call.finish()
            if call.status == 200 and READERS[path](call.objects) == text:
                return "valid, with the library's answer"
        except (OSError, LookupError, ValueError):
            pass
        if call.port in self._doomed:
            return "lost in the killed worker"
        return "429 in a burst" if may_be_refused and call.status == 429 else f"FAILED: {call.received[-300:]!r}"

    def _leaving(self, rng: random.Random) -> str:
        """Within its body, or before or during its answer; politely or with a reset."""
        fields = {"max_tokens": 500, "ignore_eos": True, "stream": rng.random() < 0.5}
        data = request("/v1/completions", {"prompt": rng.choices(range(200), k=rng.randrange(1, 400)), **fields})
        with Call(self._server, data[: rng.choice([20, -9, None, None, None])]).socket as connection:
            time.sleep(rng.random() * 0.02)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", rng.randrange(2), 0))
        return "left early"

    def _malformed(self, rng: random.Random) -> str:
        status = Call(self._server, rng.choice(MALFORMED)).finish().status
        return "malformed, and got 4xx" if status in (400, 404, 413) else f"MALFORMED, AND GOT {status}"


def run(options: argparse.Namespace, server: Server, log: Path) -> list[str]:
    """Returns what went wrong."""
    totals: list[int] = []

    def period(number: int) -> list[object]:
        if number == KILLED_IN:
            load.kill_a_worker()
        while time.monotonic() < start + number * options.seconds / PERIODS:
            load.send_one()
            time.sleep(load.rng.expovariate(options.rate))
        load.burst()
        pids = [server.process.pid, *sorted(server.workers())]
        sizes = list(map(resident_bytes, pids))
        totals.append(sum(sizes))
        files = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)
        megabytes = " + ".join(f"{size / 1e6:.1f}" for size in sizes)
        return [f"{time.monotonic() - start:.0f}", load.outcomes.total(), megabytes, files]

    with ThreadPoolExecutor(PLACES // 2) as pool:
        load, start = Load(server, options.model, pool), time.monotonic()
        head = ["Seconds", "Requests", "Resident MB: supervisor + workers", "Open files"]
        common.print_table(head, map(period, range(1, PERIODS + 1)))
    common.print_table(["Outcome", "Requests"], load.outcomes.most_common())
    growth = totals[-1] - totals[PERIODS // 2 - 1]
    print(f"\nMemory grew by {growth / 1e6:.2f} MB in the second half.")
    checks = {
        "a request failed": any(outcome[0].isupper() for outcome in load.outcomes),
        "no burst got 429": not load.outcomes["429 in a burst"],
        "the killed worker had no request": not load.outcomes["lost in the killed worker"],
        "the killed worker was not replaced": len(server.workers()) != WORKERS,
        "another worker died": log.read_text().count("Starting another") != 1,
        "the log has a traceback": "Traceback" in log.read_text(),
        "memory grew": growth > FLAT * totals[-1],
    }
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=15, help="requests per second")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with started(log, given.model, "--workers", WORKERS, "--threads", 1, "--max-requests", PLACES) as server:
            problems = run(given, server, log)
    if problems:
        raise SystemExit(f"Failed: {', '.join(problems)}.")
    print("Passed.")
