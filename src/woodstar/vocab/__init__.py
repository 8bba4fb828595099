"""Text to token ids and back. Only `Vocab` and `VocabSlot` are public."""

from woodstar.vocab.slot import VocabSlot
from woodstar.vocab.stream import TextStream
from woodstar.vocab.vocabulary import (
    Vocab,
    control_tokens,
    encode_prompt,
    end_tokens,
    image_bytes,
    load_vocab,
    surroundings,
    token_bytes,
)

__all__ = [
    "TextStream",
    "Vocab",
    "VocabSlot",
    "control_tokens",
    "encode_prompt",
    "end_tokens",
    "image_bytes",
    "load_vocab",
    "surroundings",
    "token_bytes",
]
