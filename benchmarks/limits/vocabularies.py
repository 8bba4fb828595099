"""Tokenizers' files, texts to encode, and corpora."""

import json
import os
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import woodstar
from benchmarks.limits.cases import Attempt, command, growth, refusal

TOKENS, MERGES = 2**21, 2**22  # one past each limit
LETTERS = {"type": "BPE", "vocab": {"a": 0, "aa": 1, " ": 2}, "merges": []}


def tokenizer(folder: Path, model: dict[str, Any] | None = None, **parts: Any) -> Path:
    path = folder / "tokenizer.json"
    path.write_text(json.dumps({"model": LETTERS | (model or {}), **parts}, separators=(",", ":")))
    return path


def splits(*patterns: str) -> dict[str, Any]:
    steps = [{"type": "Split", "pattern": {"Regex": pattern}} for pattern in patterns]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def han(start: int, count: int) -> str:
    return "".join(map(chr, range(0x4E00 + start, 0x4E00 + start + count)))


def long_tokens(count: int) -> dict[str, Any]:
    return {"added_tokens": [{"id": 3 + at, "content": f"{at:04}".ljust(4000, "x")} for at in range(count)]}


def around(count: int) -> dict[str, Any]:
    single = [{"SpecialToken": {"id": "a"}}] * count + [{"Sequence": {"id": "A"}}]
    return {"post_processor": {"type": "TemplateProcessing", "single": single, "special_tokens": {"a": {"ids": [0]}}}}


# What makes the parts of a tokenizer.json, and what the refusal says.
DOCUMENTS = {
    "tokens": (lambda: {"model": {"vocab": {f"{id:x}": id for id in range(TOKENS)}}}, "tokens and other keys"),
    "merges": (lambda: {"model": {"merges": ["a a"] * MERGES}}, "4,194,304 merges"),
    "bytes in a token": (lambda: {"model": {"vocab": {"a" * 4097: 0}}}, "bytes in one token"),
    "added tokens": (lambda: long_tokens(251), "bytes of added tokens"),
    "subword prefix": (lambda: {"model": {"continuing_subword_prefix": "#" * 17}}, "subword prefix"),
    "ids around a text": (lambda: around(17), "ids to add at one end"),
    "steps": (lambda: splits(*"a" * 30), "30 normalizing and splitting steps"),
    "pattern's length": (lambda: splits("a" * 2001), "more than 2,000 characters"),
    "pattern's depth": (lambda: splits("(" * 21 + "a" + ")" * 21), "more than 20 deep"),
    "pattern's classes": (lambda: splits(han(0, 129)), "more than 128 different"),
    "all patterns' classes": (lambda: splits(han(0, 100), han(100, 100), han(200, 57)), "257 different"),
    "pattern's states": (lambda: splits("[ab]*a[ab]{20}"), "too complex"),
}
for name, (make, says) in DOCUMENTS.items():

    @refusal(f"vocabulary: {name}", says=says)
    def _(folder: Path, make: Any = make) -> Iterator[Attempt]:
        yield partial(woodstar.Vocab.load, tokenizer(folder, **make()))


# A file's start, how often that is repeated, its whole size if that is more, and what the refusal says.
FILES = {
    "image's size": ("a.vocab", b"WSVOCAB\n", 1, 2**31 + 1, "limit for a vocabulary"),
    "tokenizer.model's size": ("tokenizer.model", b"\n", 1, 64_000_001, "limit is 64,000,000"),
    "tokenizer.model's pieces": ("tokenizer.model", b"\n\x03\n\x01a", 12_000_000, 0, "over 1,000,000 pieces"),
    "list's size": ("vocab.txt", b"a\n", 1, 256_000_001, "limit is 256,000,000"),
    "list's lines": ("vocab.tsv", b"a\n", 100_000_000, 0, "100,000,000 lines"),
}
for name, (*file, says) in FILES.items():

    @refusal(f"vocabulary: {name}", says=says)
    def _(folder: Path, file: Any = file) -> Iterator[Attempt]:
        name, start, count, size = file
        (folder / name).write_bytes(start * count)
        os.truncate(folder / name, size or len(start) * count)
        yield partial(woodstar.Vocab.load, folder / name)


@refusal("vocabulary: bytes that a rule reads again", says="rule")
def _(folder: Path) -> Iterator[Attempt]:
    yield partial(woodstar.Vocab.load(tokenizer(folder, **splits(r"\s+$"))).encode, " " * 100_000 + "a")


@refusal("vocabulary: ids in a padded batch", says="more than 2,147,483,648")
def _(folder: Path) -> Iterator[Attempt]:
    yield partial(woodstar.Vocab.load(tokenizer(folder)).encode_batch, ["a"] * 3, pad_to=2**30)


@refusal("vocabulary: text to explain", says="can be explained")
def _(folder: Path) -> Iterator[Attempt]:
    yield command("vocab", "explain", tokenizer(folder), "a" * 100_001)


@refusal("vocabulary: text for vocab encode", says="over 100,000,000 bytes")
def _(folder: Path) -> Iterator[Attempt]:
    yield command("vocab", "encode", tokenizer(folder), "--input", "/dev/zero")


@refusal("vocabulary: record of a corpus", says="limit for a record")
def _(folder: Path) -> Iterator[Attempt]:
    with (folder / "corpus.jsonl").open("wb") as file:
        file.truncate(10**10)
    yield partial(woodstar.Vocab.train, [folder / "corpus.jsonl"])


def prose(size: int) -> str:
    """Its distinct words grow with its size, but more slowly, as a language's do."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(100_000)]
    return " ".join(rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=size // 6))


@growth("vocabulary: bytes of a corpus", usual=2_000_000, memory=2)
def _(folder: Path, size: int) -> Iterator[Attempt]:
    (folder / "corpus.txt").write_text(prose(size))
    yield command("vocab", "build", "--input", folder / "corpus.txt", "-o", folder / "a.vocab", "--vocab-size", 8000)


@growth("vocabulary: bytes of a text", usual=2_000_000)
def _(folder: Path, size: int) -> Iterator[Attempt]:
    (folder / "text.txt").write_text(prose(size))
    woodstar.Vocab.train([prose(100_000)], size=2000).save(folder / "a.vocab")
    yield command("vocab", "encode", folder / "a.vocab", "--input", folder / "text.txt")


@growth("vocabulary: added tokens of 4 kB", usual=25)
def _(folder: Path, size: int) -> Iterator[Attempt]:
    yield partial(woodstar.Vocab.load, tokenizer(folder, **long_tokens(size)))
