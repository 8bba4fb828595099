"""Time and peak memory of `woodstar vocab build`, beside gigabpe's; and whether its merges are `tokenizers`'."""

import argparse
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import describe_machine, print_table, record, with_spread

PEER = Path(__file__).parent / "peers" / "trainer_peer.py"
SIZE = 30000
HEAD = ("Job", "Seconds", "CPU seconds", "Peak MB")


def measure(*command):
    """Seconds, CPU seconds and peak MB. A child's peak starts from its parent's size, so this process stays small."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def build(files, out, *flags):
    return measure(sys.executable, "-m", "woodstar", "vocab", "build", "--input", *files, "--output", out, *flags)


def row(job, runs):
    columns = list(zip(*runs, strict=True))
    if len(runs) == 1:
        return job, *(f"{column[0]:.{digits}f}" for column, digits in zip(columns, (2, 2, 0), strict=True))
    return job, *map(with_spread, columns, (2, 2, 0))


def speed(options, folder):
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(build([options.corpus], folder / "ours.json", "--language", "en"))
        theirs.append(measure(options.peer_python, PEER, "gigabpe", options.corpus, SIZE, folder / "theirs.json"))
    ratios = [[a / b for a, b in zip(*pair, strict=True)] for pair in zip(ours, theirs, strict=True)]
    record("training time over gigabpe's", *(seconds for seconds, _, _ in ratios))
    record("training memory over gigabpe's", *(peak for _, _, peak in ratios))
    ratio_row = "Ratio", *map(with_spread, zip(*ratios, strict=True))
    print_table(HEAD, [row("Woodstar", ours), row("gigabpe", theirs), ratio_row])


def jobs(options, folder):
    corpus, base, out = options.corpus, folder / "base.vocab", folder / "out.vocab"
    with corpus.open("rb") as text, gzip.open(folder / "corpus.gz", "wb", 1) as packed:
        shutil.copyfileobj(text, packed)
    with corpus.open(encoding="utf-8") as text, (folder / "chinese.txt").open("w", encoding="utf-8") as chinese:
        runs = (re.findall("[\u3001-\u303f\u4e00-\u9fff\uff01-\uff1f]+", line) for line in text if not line.isascii())
        chinese.writelines("".join(found) + "\n" for found in runs if found)
    chinese = [folder / "chinese.txt"]
    megabytes = f"{chinese[0].stat().st_size / 1e6:.1f} MB"
    cases = {
        "The corpus, with the defaults": ([corpus], base),
        "The corpus ten times": ([corpus] * 10, out),
        "The corpus as .gz": ([folder / "corpus.gz"], out),
        "WordPiece": ([corpus], out, "--model", "wordpiece"),
        f"Its Chinese alone, {megabytes}": (chinese, out),
        "`--base`: 10,000 more tokens from that Chinese": (chinese, out, "--base", base, "--vocab-size", SIZE + 10000),
    }
    print_table(HEAD, (row(job, [build(*case)]) for job, case in cases.items()))


def swap(options, folder):
    from woodstar import VocabSlot

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    path = folder / "swapped.vocab"
    build([options.corpus], path)
    slot, times, growth = VocabSlot(path), [], []
    before = resident()
    for _ in range(200):
        leased = slot.current
        start = time.perf_counter()
        slot.swap(path)
        times.append(1000 * (time.perf_counter() - start))
        growth.append(resident() - before)
        del leased
    print(f"\nOne swap of a {path.stat().st_size / 1e6:.1f} MB image: {with_spread(times)} ms.")
    print(f"While a reader holds the old one, {with_spread(growth, 1)} MB more are resident.")


def parity(options, folder):
    from tokenizers import Tokenizer

    from benchmarks.peers.trainer_peer import documents
    from woodstar import Vocab

    cost = measure(sys.executable, PEER, "tokenizers", options.corpus, SIZE, folder / "theirs.json")
    print_table(HEAD, [row("tokenizers", [cost])])
    vocab = Vocab.train([options.corpus], size=SIZE, language="en")
    vocab.save(folder / "ours.json")
    ours, theirs = (json.loads((folder / name).read_bytes())["model"] for name in ("ours.json", "theirs.json"))
    if (ours["merges"], ours["vocab"]) != (theirs["merges"], theirs["vocab"]):
        raise SystemExit("The merges or the ids differ from those of tokenizers.")
    print(f"\nAll {len(ours['merges']):,} merges, and all ids, equal those of tokenizers.")
    reference, sample = Tokenizer.from_file(str(folder / "ours.json")), list(documents(options.corpus))[::10]
    if any(reference.encode(text).ids != vocab.encode(text) for text in sample):
        raise SystemExit("tokenizers gives other ids from the exported tokenizer.json.")
    print(f"From the exported tokenizer.json it gives our ids, on {len(''.join(sample).encode()) / 1e6:.0f} MB.")


def main():
    parts = {part.__name__: part for part in (speed, jobs, swap, parity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a text file of about 100 MB")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has gigabpe")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine(len(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory() as folder:
        for name in parts:  # those that make this process large are last
            if name in options.parts:
                parts[name](options, Path(folder))


if __name__ == "__main__":
    main()
