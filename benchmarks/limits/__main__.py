"""Input past each limit must be refused within 2 s under a cap of 2 GB, and a job ten times as large may take only
what it needs. Each case runs in a process of its own, with an empty cache.
"""

import argparse
import ctypes
import gc
import json
import os
import pkgutil
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks import common
from benchmarks.limits.cases import GROWTHS, REFUSALS
from woodstar import WoodstarError

CAP_BYTES = 2_000_000_000  # of address space, which the case's own child processes inherit
REFUSAL_SECONDS = 2
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12  # of a job at both sizes
NOISE = 1.3  # how far this kind of machine's speed drifts between two runs


def peak_bytes() -> int:
    own = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert own is not None
    return 1024 * max(int(own[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def measure(name: str, size: int | None, folder: Path) -> dict[str, Any]:
    if size is None:
        resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    with REFUSALS[name].prepare(folder) if size is None else GROWTHS[name].prepare(folder, size) as attempt:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # or what making the input has freed would stay resident, and count
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the input
        began, error = perf_counter(), None
        try:
            attempt()
        except WoodstarError as refusal:
            error = str(refusal)
        seconds = perf_counter() - began
    return {"seconds": seconds, "peak": peak_bytes(), "error": error}


def in_a_process(name: str, size: int | None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.limits", "--case", json.dumps([name, size, folder])]
        env = os.environ | {"WOODSTAR_CACHE": str(Path(folder, "cache")), "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    if done.returncode:
        raise SystemExit(f"{name} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def refusals(names: list[str], failed: list[str]) -> Iterator[list[str]]:
    for name in names:
        found = in_a_process(name, None)
        if not re.search(REFUSALS[name].says, found["error"] or ""):
            failed.append(f"{name}: expected {REFUSALS[name].says!r}, got {found['error']!r}")
        elif found["seconds"] > REFUSAL_SECONDS:
            failed.append(f"{name}: refused only after {found['seconds']:.1f} s")
        yield [name, f"{found['seconds']:.2f}", f"{found['peak'] / 1e6:,.0f}"]


def at_both_sizes(name: str) -> list[dict[str, Any]]:
    """The means of alternating runs, with more of them while the job seems to take more time than it needs.

    The quickest runs would not compare: on a shared machine a short one can fit in a quiet spell, and a long one can't.
    """
    case, rounds = GROWTHS[name], []
    while True:
        rounds.append([in_a_process(name, size) for size in (case.usual, 10 * case.usual)])
        usual, large = means = [
            {key: mean(run[key] for run in runs) for key in ("seconds", "peak")}
            | {"error": next((run["error"] for run in runs if run["error"]), None)}
            for runs in zip(*rounds, strict=True)
        ]
        if len(rounds) >= (FEWEST_ROUNDS if large["seconds"] <= case.time * usual["seconds"] else MOST_ROUNDS):
            return means


def growths(names: list[str], failed: list[str]) -> Iterator[list[str]]:
    for name in names:
        case, (usual, large) = GROWTHS[name], at_both_sizes(name)
        if error := usual["error"] or large["error"]:
            failed.append(f"{name}: {error}")
        row = [name, f"{case.usual:,}"]
        for key, unit, needed in (("seconds", 1, case.time), ("peak", 1e6, case.memory)):
            if (factor := large[key] / usual[key]) > needed * NOISE:
                failed.append(f"{name}: {key} grew {factor:.1f} times, where the job needs {needed}")
            row += [f"{usual[key] / unit:.3g}", f"{factor:.1f} ({needed:g})"]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=("refusals", "growth"), default=("refusals", "growth"))
    parser.add_argument("--only", default="", help="a pattern to find in the cases' names")
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            import_module(f"benchmarks.limits.{module.name}")
    if options.case:
        name, size, folder = options.case
        print(json.dumps(measure(name, size, Path(folder))))
        return
    print(common.describe_machine(len(os.sched_getaffinity(0))))
    failed: list[str] = []
    if "refusals" in options.parts:
        names = [name for name in REFUSALS if re.search(options.only, name)]
        common.print_table(["Past the limit on", "Refused in, s", "Peak, MB"], refusals(names, failed))
    if "growth" in options.parts:
        names = [name for name in GROWTHS if re.search(options.only, name)]
        head = ["Job", "Usual size", "Seconds", "At ten times (needed)", "Peak, MB", "At ten times (needed)"]
        common.print_table(head, growths(names, failed))
    if failed:
        raise SystemExit("\n".join(["", *failed]))


if __name__ == "__main__":
    main()
