"""Whether a request of a new shape ever waits: a stream from the moment that a model is loaded with an empty cache.

Each request is timed, and then at once timed again. The kernels are generated in the background meanwhile.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

import numpy as np

import woodstar
from benchmarks.common import describe_machine, print_table, record
from benchmarks.ranking import zoo

REQUESTS = 200


def measure(options, name):
    random = np.random.default_rng(0)
    batches = random.permutation(256)[:REQUESTS] + 1
    requests = [zoo.request(options, name, random, int(batch), random.uniform(0.5, 2)) for batch in batches]
    path = zoo.model_path(options, name)
    for file in (file for file in [path, *path.rglob("*")] if file.is_file()):
        with file.open("rb") as opened:
            while opened.read(1 << 24):
                pass
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WOODSTAR_CACHE"] = folder
        program, times, scores = woodstar.Program(path, threads=options.threads), [], []
        for request in requests:
            for _ in range(2):
                began = perf_counter()
                result = program.run(request)
                times.append(1e3 * (perf_counter() - began))
            scores.append(result)
        program.wait()
        for request, before in zip(requests, scores, strict=True):
            np.testing.assert_equal(program.run(request), before)
    new, repeat = np.reshape(times, (-1, 2)).T
    figures = np.median(new), np.median(repeat), new[0], max(times)
    prompt = np.mean(new < 3 * repeat + 5)
    record(f"share of new shapes that do not wait, {name}", prompt)
    record(f"ms for the slowest new shape, {name}", max(times))
    return [name, f"{prompt:.1%}", *(f"{figure:.1f}" for figure in figures)]


def main():
    options = zoo.make_parser(__doc__).parse_args()
    print(describe_machine(options.threads))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        print_table(
            ["Model", "Under 3 repeats + 5 ms", "Median ms", "Its repeat", "First", "Worst"],
            (fresh.submit(measure, options, name).result() for name in options.models),
        )


if __name__ == "__main__":
    main()
