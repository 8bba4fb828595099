"""What each part of the compiler gains: the time without it, over the time with it, in alternating rounds.

The last two columns are options, so they give the time without the option over the time with it.
"""

import statistics
from time import sleep

from benchmarks.common import describe_machine, print_table
from benchmarks.peers.ranking_peer import median_seconds
from benchmarks.ranking import zoo
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.recipe import Recipe

PARTS = {
    "Sparse fusion": ["fuse-bags", "fuse-padded-bags", "merge-bags"],
    "Dense fusion": [
        "fuse-attention",
        "split-products",
        "fold-batch-norms",
        "fuse-biases",
        "merge-products",
        "fuse-maps",
    ],
    "Packing": ["pack-weights"],
    "Generated kernels": ["generate-kernels"],
    "Partitioning": ["partition"],
    "Selection": ["select-kernels"],
}
TABLE_TYPES = ("f16", "int8")


def compare(options, name):
    path, threads = zoo.model_path(options, name), options.threads
    programs = [Ranker(path, Recipe(disabled_passes=passes), threads=threads) for passes in [[], *PARTS.values()]]
    programs += [Ranker(path, Recipe(table_type=each), threads=threads) for each in TABLE_TYPES]
    for program in programs:
        program.wait()
    sleep(0.2)  # for the tables' pages to be mapped
    for batch in options.batches:
        requests = zoo.requests(options, name, batch)
        rounds = [[median_seconds(x.run, requests, options.seconds) for x in programs] for _ in range(options.rounds)]
        ratios = [statistics.median(times[index] / times[0] for times in rounds) for index in range(1, len(programs))]
        yield [name, batch, *(f"{x if index < len(PARTS) else 1 / x:.2f}" for index, x in enumerate(ratios))]


def main():
    parser = zoo.make_parser(__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 256])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.02, help="of each turn")
    options = parser.parse_args()
    print(describe_machine(options.threads))
    head = ["Model", "Batch", *PARTS, *(f"Tables in {each}" for each in TABLE_TYPES)]
    print_table(head, (row for name in options.models for row in compare(options, name)))


if __name__ == "__main__":
    main()
