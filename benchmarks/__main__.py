"""Reruns the benchmarks of language models, ranking models, vocabularies and the allocator, and checks their targets.

It fails if a benchmark cannot run or a target is missed. With `--against`, a target that the earlier run missed too is
no failure, and a figure that has fallen back by more than the noise is one.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from math import inf
from pathlib import Path
from tempfile import NamedTemporaryFile

from benchmarks import common
from benchmarks.targets import BENCHMARKS, Target
from woodstar.formats.whole_file import write_whole

NOISE = 1.15
_INPUT = re.compile(r"\{(.*?)\}")


def run(command: str, peers: Path) -> dict[str, float] | str:
    """The figures that it recorded, or why there are none."""
    if absent := [name for name in _INPUT.findall(command) if not (peers / name).exists()]:
        return f"{peers} lacks {', '.join(absent)}"
    module, *arguments = (_INPUT.sub(lambda name: str(peers / name[1]), word) for word in command.split())
    print(f"\n## python -m benchmarks.{module} {' '.join(arguments)}\n", flush=True)
    with NamedTemporaryFile("r") as figures:
        env = os.environ | {common.FIGURES_VARIABLE: figures.name}
        status = subprocess.call([sys.executable, "-m", f"benchmarks.{module}", *arguments], env=env)
        return f"it ended with status {status}" if status else dict(map(json.loads, figures))


def verdict(target: Target, value: float, earlier: float | None) -> str:
    """In capitals if it is a failure."""

    def meets(figure: float) -> bool:
        return target.least <= figure <= target.most

    if earlier is not None and (value * NOISE < earlier if target.most == inf else value > earlier * NOISE):
        return "FELL BACK"
    if meets(value):
        return "met"
    return "still missed" if earlier is not None and not meets(earlier) else "MISSED"


def judge(figures: dict[str, float], targets: list[Target], earlier: dict[str, float]) -> list[list[str]]:
    rows = [[x.name, "", "", str(x), "NOT MEASURED"] for x in targets if not any(map(x.covers, figures))]
    for name, value in figures.items():
        target = max((x for x in targets if x.covers(name)), key=lambda x: len(x.name))
        before = f"{earlier[name]:.3g}" if name in earlier else ""
        rows.append([name, f"{value:.3g}", before, str(target), verdict(target, value, earlier.get(name))])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", type=Path, default=common.PEERS, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--areas", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--save", type=Path, help="write the figures to this JSON file")
    parser.add_argument("--against", type=Path, help="a file from --save, made on the same kind of CPU")
    options = parser.parse_args()
    earlier = json.loads(options.against.read_text()) if options.against else {}
    figures, rows = {}, []
    for command, targets in (each for area in options.areas for each in BENCHMARKS[area].items()):
        if isinstance(found := run(command, options.peers.absolute()), str):
            rows.append([f"{command.partition(' -')[0]}: {found}", "", "", "", "NOT RUN"])
            continue
        rows += judge(found, targets, earlier)
        figures |= found
        if options.save:
            write_whole(options.save, json.dumps(figures, indent=1).encode())
    common.print_table(["Figure", "Now", "Earlier", "Target", "Verdict"], rows)
    sys.exit(any(row[-1].isupper() for row in rows))


if __name__ == "__main__":
    main()
