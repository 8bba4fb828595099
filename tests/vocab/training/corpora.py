"""Seeded text with a Zipf distribution of words, and what a vocabulary holds."""

import json
import random

from tests.vocab.samples import texts

LATIN, HAN = "etaoinshrdlu", "的一是不了人我在有他这中大来上国"


def prose(words, seed=0, letters=LATIN, space=" "):
    rng = random.Random(seed)
    lexicon = ["".join(rng.choices(letters, k=rng.randint(1, 9))) for _ in range(words // 5)]
    chosen = rng.choices(lexicon, [1 / rank for rank in range(1, len(lexicon) + 1)], k=words)
    return "".join(word + rng.choice([space] * 12 + [". ", ",", "\n", "\n\n", "'s ", " 42 "]) for word in chosen)


def mixed(seed=0):
    return [prose(4000, seed), prose(1500, seed, HAN, "，"), *texts(400, seed), "a" * 301, "ab" * 77, "=" * 64]


def exported(vocab, folder):
    vocab.save(folder / "exported.json")
    return json.loads((folder / "exported.json").read_bytes())


def tokens(vocab):
    return [vocab.id_to_token(id) for id in range(len(vocab))]


def pieces(vocab, text):
    return [vocab.decode([id]) for id in vocab.encode(text)]
