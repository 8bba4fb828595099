"""Woodstar against the fastest of TensorFlow, ONNX Runtime and PyTorch, in alternating rounds."""

import pickle
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import woodstar
from benchmarks.common import describe_machine, print_table, record, with_spread
from benchmarks.peers import ranking_peer
from benchmarks.ranking import zoo
from woodstar.ranking.profiling import profiled
from woodstar.runtime import _native

# Each peer, and the folder of the model as it reads that. ONNX Runtime can't run the first two as they convert.
TENSORFLOW = ("TensorFlow", "TensorFlow, inline")
PEERS = {
    "wide_deep": dict.fromkeys(TENSORFLOW, "wide_deep"),
    "multihot": dict.fromkeys(TENSORFLOW, "multihot"),
    "dlrm": {"ONNX Runtime": "dlrm", "PyTorch": "dlrm"},
    "din": {**dict.fromkeys(TENSORFLOW, "din"), "ONNX Runtime": "din_onnx"},
    "mmoe": {"ONNX Runtime": "mmoe", "PyTorch": "mmoe"},
}
SETTLING_SECONDS = 0.06  # for the last one's threads to stop spinning


def ask(peer, requests, seconds):
    time.sleep(SETTLING_SECONDS)
    pickle.dump((requests, seconds), peer.stdin)
    peer.stdin.flush()
    return pickle.load(peer.stdout)


def compare(options, name):
    with ExitStack() as stack:
        peers = {}
        for framework, folder in PEERS[name].items():
            command = [options.python, ranking_peer.__file__, framework, options.zoo / folder, options.threads]
            process = subprocess.Popen([*map(str, command), options.script], stdin=-1, stdout=-1)
            peers[framework] = stack.enter_context(process)
        program = stack.enter_context(woodstar.Program(zoo.model_path(options, name), threads=options.threads))
        program.wait()
        for batch in options.batches:
            requests = zoo.requests(options, name, batch)
            for peer in peers.values():
                _, expected = ask(peer, requests[:1], 1e-3)
                np.testing.assert_allclose(list(program.run(requests[0]).values()), expected, atol=1e-5)
            ours, theirs, peaks = [], {framework: [] for framework in peers}, []
            for _ in range(options.rounds):
                for framework, peer in peers.items():
                    theirs[framework].append(ask(peer, requests, options.seconds)[0])
                time.sleep(SETTLING_SECONDS)
                ours.append(ranking_peer.median_seconds(program.run, requests, options.seconds))
                peaks.append(_native.measure_limits(options.threads, 0)[2])
            fastest = min(theirs, key=lambda framework: statistics.median(theirs[framework]))
            with profiled(program._ranker) as profile:
                program.run(requests[0])
            at_peak = profile.operations / statistics.median(peaks)
            ratios = [peer / own for peer, own in zip(theirs[fastest], ours, strict=True)]
            record(f"{name} at batch {batch} over the fastest peer", *ratios)
            yield (
                name,
                batch,
                fastest,
                f"{1e3 * statistics.median(theirs[fastest]):.3f}",
                f"{1e3 * statistics.median(ours):.3f}",
                with_spread(ratios),
                f"{at_peak / statistics.median(ours):.0%} of {statistics.median(peaks) / 1e9:.0f}",
            )


def main():
    parser = zoo.make_parser(__doc__)
    parser.add_argument("--python", type=Path, required=True, help="a Python that has the three frameworks")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 256])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each turn")
    options = parser.parse_args()
    print(describe_machine(options.threads))
    print_table(
        ["Model", "Batch", "Fastest peer", "Its ms", "Woodstar's ms", "Ratio", "Share of the peak GFLOP/s"],
        (row for name in options.models for row in compare(options, name)),
    )


if __name__ == "__main__":
    main()
