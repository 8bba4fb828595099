"""How fast decoding reads weights, as a share of what plain loops read from memory just before and after."""

import argparse
import statistics
from collections.abc import Iterator

import woodstar
from benchmarks import common
from woodstar.llm import bench
from woodstar.llm.profiling import measure_limits, profiled


def weight_bytes_per_token(llm: woodstar.LLM) -> float:
    with profiled(llm) as phases:
        llm.generate([1], max_tokens=2, ignore_eos=True)
    return sum(stage.bytes_read for label, stage in phases["decode"].stages.items() if label != "attention")


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for file in options.files:
        with woodstar.LLM(common.model_path(options, file), threads=options.threads) as llm:
            bench.warm_up(llm)
            per_token, limits, rates = weight_bytes_per_token(llm), [measure_limits(options.threads).bytes_read], []
            for _ in range(options.rounds):
                rates.append(bench.decode_rate(llm, 128) * per_token)
                limits.append(measure_limits(options.threads).bytes_read)
        shares = [rate / statistics.mean(limits[i : i + 2]) for i, rate in enumerate(rates)]
        common.record(f"share of the bandwidth, {file}", *shares)
        speeds = (f"{statistics.median(each) / 1e9:.1f}" for each in (rates, limits))
        yield [file, f"{per_token / 1e6:.0f}", *speeds, common.with_spread(shares)]


if __name__ == "__main__":
    parser = common.make_parser(__doc__, ["granite-q8_0"])
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    print(common.describe_machine(given.threads))
    common.print_table(
        ["Model", "MB for a token", "Decoding, GB/s", "Plain reads, GB/s", "Share (spread)"], rows(given)
    )
