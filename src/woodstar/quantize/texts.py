"""The runs of tokens that a model is calibrated, probed or scored on."""

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.vocab import Vocab, encode_prompt

Chunks = NDArray[np.int32]  # [chunks, tokens]; each is read from an empty context

CHUNK_TOKENS = 512
LEAST_TOKENS = 16
PROBE_TOKENS = 128

# For probing when there is no calibration text: prose, code, numbers and another language.
_SAMPLE = """\
The river had been rising for three days when the engineers finally opened the second gate. Most of the town lies below
the old dam, which was built in 1924 and has been repaired twice since. "We knew that it would hold," the mayor said on
Tuesday, "but nobody slept." Water moves heat as well as soil: as it evaporates it cools the surface, and when the
vapour condenses high in the atmosphere, that energy is released again. This is why storms grow stronger over warm seas.
Why, then, do forecasts still fail? Small errors in today's measurements double every few days.

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2

Question: A train covers 180 km in 2.5 hours. What is its average speed?
Answer: Divide the distance by the time: 180 / 2.5 = 72 km per hour.

Le marché ouvre à huit heures, et les premiers clients attendent déjà devant la porte. 今天天气很好，我们去公园散步吧。
"""


def cut_chunks(vocab: Vocab, text: str, name: str, count: int, length: int) -> Chunks:
    """At most `count` chunks that do not overlap, spread evenly over the text. Each begins as a prompt would."""
    if length < LEAST_TOKENS:
        raise WoodstarError(f"A context of {length} tokens is too short to read {name}: it takes {LEAST_TOKENS}.")
    start, ids = encode_prompt(vocab, ""), encode_prompt(vocab, text, add_start=False)
    if len(ids) < LEAST_TOKENS:
        raise WoodstarError(
            f"{name} has {len(ids)} tokens, and at least {LEAST_TOKENS} are needed. Give a longer text."
        )
    own = min(length - len(start), len(ids))
    count = min(count, len(ids) // own)
    return np.stack([np.concatenate([start, ids[i * len(ids) // count :][:own]]) for i in range(count)])


def sample_chunks(vocab: Vocab | None, outputs: int, context: int) -> Chunks:
    """Two short chunks of a built-in text, or of random ids for a model that has no tokenizer."""
    length = min(PROBE_TOKENS, context)
    if vocab is None:
        return np.random.default_rng(0).integers(0, outputs, (2, length), np.int32)
    return cut_chunks(vocab, _SAMPLE, "The built-in text", 2, length)
