"""A bounded load on two workers through version swaps, a half-copied version and a rollback by label.

Each version has 50 MB of weights, and its answer is its number. It fails if any request fails or gets an answer that is
no version's, or if memory does not return to what it was with the first version.
"""

import argparse
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from benchmarks import common
from benchmarks.ranking_serving import PREDICT
from benchmarks.server_process import Call, Server, request, started
from benchmarks.serving_load import resident_bytes
from woodstar.serve.ranking.schema import MESSAGES

WORKERS = 2
ROWS, WIDTH = 3072, 2048  # a table and a matrix of 25 MB each
IDS = list(range(0, ROWS, 700))
GROWTH = 10e6  # bytes allowed for each worker: a fifth of a version
CONFIG = "model_config_list {{ config {{ name: 'm' base_path: 'm' version_labels {{ key: 'stable' value: {} }} }} }}"
GRAPH = """<ir_version: 10, opset_import: ["": 20]> model (int64[n] ids) => (float[n] y) {
    rows = Gather(table, ids)  wide = MatMul(rows, matrix)  y = ReduceMax<keepdims = 0>(wide, axes) }"""


def write_version(folder: Path, number: int) -> Path:
    model = onnx.parser.parse_model(GRAPH)
    weights = {"table": np.full((ROWS, WIDTH), number, np.float32), "axes": np.array([1])}
    weights["matrix"] = np.eye(WIDTH, ROWS, dtype=np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    (staged := folder / f"staged-{number}").mkdir()
    onnx.save(model, staged / "model.onnx", save_as_external_data=True, location="weights")
    return staged


class Load:
    """Threads that ask for the default version and for the label, by REST and by gRPC."""

    def __init__(self, server: Server, rate: float) -> None:
        self.outcomes: Counter[str] = Counter()
        self.recent: dict[str | None, list[object]] = {None: [], "stable": []}
        self.allowed, self.stopped = {1}, threading.Event()
        self._server, self._call, self._rate = server, server.grpc_channel().unary_unary(PREDICT), rate
        self.threads = [
            threading.Thread(target=self._ask_often, args=(ask, label))
            for ask in (self._by_rest, self._by_grpc)
            for label in self.recent
        ]

    def answers(self, label: str | None, number: int) -> bool:
        return self.recent[label][-12:] == [number] * 12

    def _by_rest(self, label: str | None) -> list[float]:
        path = f"/v1/models/m{f'/labels/{label}' if label else ''}:predict"
        return list(Call(self._server, request(path, {"instances": IDS})).finish().objects[0]["predictions"])

    def _by_grpc(self, label: str | None) -> list[float]:
        ids = {"dtype": 9, "tensor_shape": {"dim": [{"size": len(IDS)}]}, "int64_val": IDS}
        asked = MESSAGES["PredictRequest"](model_spec={"name": "m", "version_label": label}, inputs={"ids": ids})
        reply = self._call(asked.SerializeToString(), timeout=60)
        return list(MESSAGES["PredictResponse"].FromString(reply).outputs["y"].float_val)

    def _ask_often(self, ask: Callable[[str | None], list[float]], label: str | None) -> None:
        while not self.stopped.wait(len(self.threads) / self._rate):
            try:
                (number,) = set(ask(label))
                self.recent[label].append(number)
                self.outcomes["answered" if number in self.allowed else f"WRONG: {number}"] += 1
            except Exception as error:
                self.outcomes[f"FAILED: {error!r:.200}"] += 1


def run(options: argparse.Namespace, folder: Path, server: Server) -> list[str]:
    """Returns what went wrong."""
    load, base, sizes = Load(server, options.rate), folder / "m", dict[str, list[int]]()

    def wait_for(label: str | None, number: int) -> None:
        deadline = time.monotonic() + 120
        while not load.answers(label, number):
            if time.monotonic() > deadline:
                raise SystemExit(f"Version {number} never answered.")
            time.sleep(0.05)

    def move_label(number: int) -> None:
        (folder / "config").write_text(CONFIG.format(number))
        wait_for("stable", number)

    def weigh(when: str) -> None:
        time.sleep(2)
        sizes[when] = list(map(resident_bytes, sorted(server.workers())))

    for thread in load.threads:
        thread.start()
    try:
        wait_for(None, 1)
        weigh("With version 1")
        for number in range(2, last := options.swaps + 2):
            load.allowed.add(number)
            write_version(folder, number).rename(base / str(number))
            wait_for(None, number)
            if number == last - 1:
                weigh("While the label holds a second version")
            move_label(number)
            shutil.rmtree(base / str(number - 2), ignore_errors=True)
        weigh(f"After {options.swaps} swaps")

        staged = write_version(folder, last)
        shutil.copytree(staged, base / str(last), ignore=shutil.ignore_patterns("weights"))
        time.sleep(3)
        with (staged / "weights").open("rb") as source, (base / str(last) / "weights").open("wb") as copy:
            copy.write(source.read(30_000_000))
            time.sleep(3)
            load.allowed.add(last)
            copy.write(source.read())
        wait_for(None, last)
        for number in last, last - 2, last:  # forward, back to a version that was unloaded, and forward again
            move_label(number)
        weigh("After a half-copied version and a rollback")
    finally:
        load.stopped.set()
        for thread in load.threads:
            thread.join()
    rows = ([when, " + ".join(f"{size / 1e6:.1f}" for size in each)] for when, each in sizes.items())
    common.print_table(["When", "The workers' resident MB"], rows)
    common.print_table(["Outcome", "Requests"], load.outcomes.most_common())
    first, *_, final = sizes.values()
    checks = {
        "a request failed": set(load.outcomes) != {"answered"},
        "memory grew": sum(final) > sum(first) + WORKERS * GROWTH,
    }
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swaps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=60, help="the most requests per second")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, env = Path(name), os.environ | {"WOODSTAR_CACHE": f"{name}/cache"}
        (folder / "m").mkdir()
        write_version(folder, 1).rename(folder / "m" / "1")
        (folder / "config").write_text(CONFIG.format(1))
        flags = "--model-config", folder / "config", "--workers", WORKERS, "--grpc-port", 0, "--poll-seconds", 0.1
        with started(folder / "log", *flags, env=env) as server:
            problems = run(given, folder, server)
        if "Traceback" in (log := (folder / "log").read_text()) or "Starting another" in log:
            problems.append("a worker failed")
    if problems:
        raise SystemExit(f"Failed: {', '.join(problems)}.")
    print("Passed.")
