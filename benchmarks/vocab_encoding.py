"""Opening a vocabulary and encoding with it, beside other libraries; and the time for one long piece."""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import describe_machine, print_table, record, run_for_json, with_spread
from woodstar import Vocab
from woodstar.store import resolve

PEER = Path(__file__).parent / "peers" / "encoder_peer.py"


def opening(options, image, tokenizer):
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(1000 * run_for_json([sys.executable, PEER, "woodstar", image])["first_word"])
        theirs.append(1000 * run_for_json([sys.executable, PEER, "tokenizers", tokenizer])["load"])
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    record("ms to open a vocabulary", *ours)
    record("opening over tokenizers", *ratios)
    head = "Open and encode a word, ms", "tokenizers 0.23 loads, ms", "Ratio"
    print_table(head, [(with_spread(ours), with_spread(theirs, 0), with_spread(ratios, 0))])


def speed(options, image, tokenizer):
    commands = {"woodstar": [sys.executable, PEER, "woodstar", image]}
    commands |= {peer: [options.peer_python, PEER, peer, tokenizer] for peer in options.peers}

    def row(text):
        rounds = [{name: run_for_json([*run, text]) for name, run in commands.items()} for _ in range(options.rounds)]
        rates = {name: [one[name]["rate"] for one in rounds] for name in commands}
        notes = {
            name: "" if one["ids"] == rounds[0]["woodstar"]["ids"] else ", other ids" for name, one in rounds[0].items()
        }
        ratios = [ours / max(theirs) for ours, *theirs in zip(*rates.values(), strict=True)]
        record(f"encoding {text.stem} over the fastest peer", *ratios)
        return text.name, *(with_spread(rates[name], 0) + notes[name] for name in commands), with_spread(ratios)

    print_table(("MB/s", *commands, "Ratio to each round's fastest"), map(row, options.texts))


def pieces(options, image, tokenizer):
    vocab, rng, sizes = Vocab.load(image), random.Random(0), (100_000, 200_000, 400_000, 1_600_000)
    alphabets = {"z": "z", "Random letters": "etaoinshrdlu", "Spaces": " ", "Han": "的一是不了人我在有他"}

    def nanoseconds_per_byte(text):
        start = time.perf_counter()
        vocab.encode_array(text)
        return 1e9 * (time.perf_counter() - start) / len(text.encode())

    def row(name):
        texts = ["".join(rng.choices(alphabets[name], k=size)) for size in sizes]
        times = [min(map(nanoseconds_per_byte, [text] * 3)) for text in texts]
        record(f"time for a byte in a piece 16 times as long, {name}", times[-1] / times[0])
        return name, *(f"{each:.0f}" for each in times)

    print_table(("One piece, ns per byte", *(f"{size:,} characters" for size in sizes)), map(row, alphabets))


def main():
    parts = {part.__name__: part for part in (opening, speed, pieces)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", type=Path, help="text files of about 1 MB")
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or hub name with a tokenizer.json")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--peers", nargs="+", default=["gigatoken", "fastokens", "tokenizers", "tokie"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(describe_machine(1))
    tokenizer = resolve(options.model, weights=False).path / "tokenizer.json"
    with tempfile.TemporaryDirectory() as folder:
        Vocab.load(tokenizer).save(image := Path(folder, "model.vocab"))
        for name in options.parts:
            parts[name](options, image, tokenizer)


if __name__ == "__main__":
    main()
