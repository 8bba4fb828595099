"""How long a ranking model takes to compile and to load from the cache, and what a 1 GB table adds to that.

Each figure is from a new process, and covers importing Woodstar and making the `Program`.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import common

WIDTH = 64
TIMED = """
import json, re, sys, time
began = time.perf_counter()
import woodstar
program = woodstar.Program(sys.argv[1])
seconds = time.perf_counter() - began
print(json.dumps([seconds, int(re.search("RssAnon:(.*)kB", open("/proc/self/status").read())[1]) * 1024]))
"""
MAKE = f"""
import sys, numpy as np, onnx
path, rows, where = sys.argv[1:]
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 20]>
    pooled (int64[n, m] ids) => (float[n, 1] score) <int64[1] axes = {{1}}> {{
        rows = Gather(table, ids)  sum = ReduceSum<keepdims = 0>(rows, axes)  score = MatMul(sum, head) }}''')
for name, shape in ("table", (int(rows), {WIDTH})), ("head", ({WIDTH}, 1)):
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
onnx.save(model, path, save_as_external_data=where == "external", location=path.rpartition("/")[2] + ".data")
print(0)
"""


def table_models(folder: Path) -> list[Path]:
    paths = []
    for where in "inside", "external":
        for label, size in ("1MB", 10**6), ("1GB", 10**9):
            paths.append(folder / f"{label}-{where}.onnx")
            common.run_for_json([sys.executable, "-c", MAKE, paths[-1], size // (4 * WIDTH), where])
    os.sync()  # or the cache's own sync would wait for these
    return paths


def rows(models: Sequence[Path], rounds: int, folder: Path) -> Iterator[list[str]]:
    measured: dict[Path, list[list[float]]] = {model: [] for model in models}
    for index in range(rounds):
        os.environ["WOODSTAR_CACHE"] = str(folder / f"cache-{index}")
        for model in models:
            cold, warm = (common.run_for_json([sys.executable, "-c", TIMED, model]) for _ in range(2))
            measured[model].append([*cold, *warm])
    for model, results in measured.items():
        cold, cold_memory, warm, warm_memory = zip(*results, strict=True)
        name = model.stem if model.parent == folder else model.parent.name
        sizes = (f"{max(each) / 1e6:,.0f}" for each in (cold_memory, warm_memory))
        yield [name, common.with_spread(cold), common.with_spread(warm), *sizes]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="by default, one lookup with tables of 1 MB and 1 GB")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(common.describe_machine(1))
    with tempfile.TemporaryDirectory() as name:
        head = ["Model", "Compile, s", "Load, s", "Private MB after compiling", "After loading"]
        common.print_table(head, rows(given.models or table_models(Path(name)), given.rounds, Path(name)))
