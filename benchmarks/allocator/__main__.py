"""The allocator beside its peers. It needs GNU time, valgrind, and Debian's packages of the peers."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from subprocess import PIPE

from benchmarks import common
from benchmarks.allocator import runs, suite
from woodstar.cli.malloc import library_path

HERE = Path(__file__).parent
PAIRS = 100_000
IDLE_OBJECTS = 2_500_000
OPERATIONS = {"churn": 60_000_000, "bursts": 80_000_000, "handover": 40_000_000}


@contextmanager
def small_objects() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "small_objects")
        subprocess.run(["cc", "-O2", "-fno-builtin", "-pthread", HERE / "small_objects.c", "-o", program], check=True)
        yield program


def instructions_per_call(program: Path, library: str) -> list[float]:
    """Of malloc and of free, with all that they call. The loop's own call and its jump through the PLT are left out."""
    counts = program.with_name("callgrind.out")
    options = [f"--callgrind-out-file={counts}", "--skip-plt=no", "--compress-strings=no", "--compress-pos=no"]
    runs.run(library, ["valgrind", "--tool=callgrind", *options, program, "pairs", 1, PAIRS])
    # The PLT's entries have no name, and each makes one call in the loop: "calls=COUNT ...", then "LINE COST".
    entries = re.findall(r"^fn=0x.*?(?=^fn=)", counts.read_text(), re.MULTILINE | re.DOTALL)
    calls = re.findall(r"^cfn=(.*)\ncalls=(\d+) .*\n\S+ (\d+)", "".join(entries), re.MULTILINE)
    costs = {"alloc" in name or "new" in name: int(cost) / int(n) for name, n, cost in calls if int(n) >= PAIRS - 1}
    return [costs[True], costs[False]]


def instructions(options: argparse.Namespace) -> None:
    """Instructions for a malloc and a free of 64 bytes, by callgrind."""
    with small_objects() as program:
        counts = {name: instructions_per_call(program, runs.preload(name)) for name in options.allocators}
    if ours := counts.get(runs.OURS):
        common.record("instructions for a malloc", round(ours[0], 1))
        common.record("instructions for a malloc and its free", round(sum(ours), 1))
    rows = ([name, *(f"{count:.1f}" for count in (*pair, sum(pair)))] for name, pair in counts.items())
    common.print_table(["Instructions", "malloc", "free", "Both"], rows)


def objects(options: argparse.Namespace) -> None:
    """Seconds for small objects in several threads."""

    def rows(program: Path) -> Iterator[list[str]]:
        for load, operations in OPERATIONS.items():
            for threads in (options.threads, 4 * options.threads):
                done = runs.alternate(options, partial(runs.run, command=[program, load, threads, operations]))
                name, seconds = f"{load}, {threads} threads", runs.figures(done, suite.wall_time)
                yield runs.table_row(name, seconds, 2, record_as=f"allocator's time over the best peer's, {name}")

    with small_objects() as program:
        common.print_table(["Seconds", *options.allocators, "Ours / best peer"], rows(program))


def printed(done: dict[str, list[runs.Run]], key: str) -> runs.Figures:
    return runs.figures(done, lambda run: json.loads(run.output)[key])


def tensors(options: argparse.Namespace) -> None:
    """Seconds for NumPy arrays, and the memory held afterwards."""
    done = runs.alternate(options, partial(runs.run, command=[sys.executable, HERE / "tensors.py", options.threads]))
    if held := printed(done, "held_mb").get(runs.OURS):
        common.record("MB held after tensors", *held)
    rows = [
        runs.table_row(
            "Seconds", printed(done, "seconds"), 2, record_as="allocator's time over the best peer's, tensors"
        ),
        runs.table_row("Peak MB", runs.figures(done, lambda run: run.peak_mb), 0),
        runs.table_row("MB held two seconds later", printed(done, "held_mb"), 0),
    ]
    common.print_table(["Tensors", *options.allocators, "Ours / best peer"], rows)


def idle(options: argparse.Namespace) -> None:
    """The memory held two seconds after 500 MB of small objects were freed."""
    with small_objects() as program:
        done = runs.alternate(options, partial(runs.run, command=[program, "idle", 1, IDLE_OBJECTS]))
    rows = [
        runs.table_row("Peak MB", runs.figures(done, lambda run: run.peak_mb), 0),
        runs.table_row("MB held two seconds later", printed(done, "held_mb"), 0),
    ]
    common.print_table(["Small objects", *options.allocators, "Ours / best peer"], rows)


def framework_command(options: argparse.Namespace, framework: str) -> list[object]:
    script = HERE / "frameworks.py"
    return [options.python.absolute(), script, framework, options.zoo.resolve(), options.threads, options.seconds]


def framework_passes(options: argparse.Namespace, framework: str) -> dict[str, list[dict[str, float]]]:
    """Loading takes far longer than a pass, so each allocator has one process, and they take turns."""
    command = list(map(str, framework_command(options, framework)))
    with ExitStack() as stack:
        workers = {
            library: stack.enter_context(
                subprocess.Popen(["env", f"LD_PRELOAD={library}", *command], stdin=PIPE, stdout=PIPE, text=True)
            )
            for library in map(runs.preload, options.allocators)
        }
        if any(worker.stdout.readline() != "ready\n" for worker in workers.values()):
            raise SystemExit(f"{framework} failed.")

        def one_pass(library: str) -> dict[str, float]:
            print(file=workers[library].stdin, flush=True)
            return json.loads(workers[library].stdout.readline())

        passes = runs.alternate(options, one_pass)
    if any(worker.returncode for worker in workers.values()):
        raise SystemExit(f"{framework} failed at its exit.")
    return passes


def frameworks(options: argparse.Namespace) -> None:
    """Requests per second of TensorFlow and ONNX Runtime on a zoo, whose stored outputs they must reproduce."""
    for framework in options.frameworks:
        passes = framework_passes(options, framework)
        names = passes[options.allocators[0]][0]
        rows = (runs.table_row(name, runs.figures(passes, itemgetter(name)), 0, ["glibc"]) for name in names)
        common.print_table([framework, *options.allocators, "Ours / glibc"], rows)


def level_hits(command: list[object]) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        runs.run(str(library_path("profile")), ["env", f"WOODSTAR_MALLOC_PROFILE={folder}", *command], stdin="\n")
        profiles = [json.loads(file.read_text())["level_hits"] for file in Path(folder).iterdir()]
    return max(profiles, key=lambda hits: sum(hits.values()))


def levels(options: argparse.Namespace) -> None:
    """How many allocations each level serves, by the profile build."""
    with small_objects() as program:
        commands = {load: [program, load, 4 * options.threads, count // 10] for load, count in OPERATIONS.items()}
        commands["tensors"] = [sys.executable, HERE / "tensors.py", options.threads]
        commands |= {name: framework_command(options, name) for name in options.frameworks}
        table = {name: level_hits(command) for name, command in commands.items()}
    rows = ([name, *(f"{count:,}" for count in hits.values())] for name, hits in table.items())
    common.print_table(["Load", *table["tensors"]], rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.allocator", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function in (instructions, objects, tensors, idle, suite.suite, frameworks, levels):
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.set_defaults(run=function)
        everyone = [runs.OURS, *runs.PEERS, "glibc"]
        command.add_argument("--allocators", nargs="+", choices=everyone, default=everyone)
        command.add_argument("--threads", type=int, default=2)
        command.add_argument("--rounds", type=int, default=3)
        if function is suite.suite:
            command.add_argument("source", type=Path, help="a checkout of mimalloc-bench")
            command.add_argument("built", type=Path, help="the folder that its bench/ was built in")
            command.add_argument("--programs", nargs="*", choices=suite.PROGRAMS, default=list(suite.PROGRAMS))
            command.add_argument("--keep", type=Path, help="a JSON file that gathers the results of several calls")
        if function in (frameworks, levels):
            both = ["tensorflow", "onnxruntime"]
            command.add_argument("python", type=Path, help="a Python that has the frameworks")
            command.add_argument("zoo", type=Path, help="a folder of models with their inputs and outputs")
            command.add_argument("--frameworks", nargs="*", choices=both, default=both)
            command.add_argument("--seconds", type=float, default=1, help="for each model")
    return parser.parse_args()


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    given = parse_arguments()
    print(common.describe_machine(given.threads))
    given.run(given)
