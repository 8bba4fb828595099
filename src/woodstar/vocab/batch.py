"""Many texts as one padded array."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.vocab.spelling import utf8

MAX_IDS = 2**31


@dataclass(frozen=True, eq=False)
class Batch:
    """All arrays are int32 and contiguous."""

    ids: NDArray[np.int32]
    """[texts, width]"""
    lengths: NDArray[np.int32]
    """[texts]: the ids of each that are not padding."""
    mask: NDArray[np.int32]
    """[texts, width]: 1 for a token, and 0 for padding."""
    offsets: NDArray[np.int32] | None
    """[texts, width, 2], if asked for: a token came from `text[start:end]`. Padding and `add_special` give (0, 0)."""


@cache
def _default_threads() -> int:
    from woodstar.runtime.topology import default_threads

    return default_threads()[0]


def _count(value: int | None, name: str, least: int) -> int | None:
    try:
        if value is None or least <= operator.index(value) < MAX_IDS:
            return value if value is None else int(value)
    except TypeError:
        pass
    raise WoodstarError(f"{name} must be a whole number from {least} to {MAX_IDS - 1:,}, not {value!r:.80}.")


def encode_batch(
    image: _native.vocab.Image,
    texts: Iterable[str],
    *,
    max_length: int | None,
    pad_to: int | None,
    pad_id: int,
    pad_side: str,
    add_special: bool,
    parse_special: bool,
    offsets: bool,
    threads: int | None,
) -> Batch:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise WoodstarError(f"encode_batch takes a list of texts, not {type(texts).__name__}.")
    if pad_side not in ("left", "right"):
        raise WoodstarError(f"pad_side must be 'left' or 'right', not {pad_side!r:.80}.")
    max_length = _count(max_length, "max_length", max(1, len(image.prefix + image.suffix) * add_special))
    pad_to = _count(pad_to, "pad_to", 1)
    threads = _count(threads, "threads", 1) or _default_threads()
    encoded = [utf8(text, f"Text {number}") for number, text in enumerate(texts)]

    flat, spans, lengths = image.encode_batch(
        encoded, add_special, parse_special, offsets, max_length or MAX_IDS, threads
    )
    width = int(lengths.max(initial=0))
    if pad_to is not None and width > pad_to:
        raise WoodstarError(
            f"Text {lengths.argmax()} has {width:,} tokens, and pad_to is {pad_to:,}. Set max_length to cut it short."
        )
    width = pad_to or width
    if len(encoded) * width > MAX_IDS:
        raise WoodstarError(
            f"{len(encoded):,} rows of {width:,} ids are more than {MAX_IDS:,}. Use smaller batches, or set max_length."
        )
    columns = np.arange(width, dtype=np.int32)
    is_token = (columns if pad_side == "right" else columns[::-1]) < lengths[:, None]
    ids = np.full(is_token.shape, pad_id, np.int32)
    ids[is_token] = flat
    padded_spans = None
    if offsets:
        padded_spans = np.zeros((*is_token.shape, 2), np.int32)
        padded_spans[is_token] = spans.reshape(-1, 2)
    return Batch(ids, lengths, is_token.astype(np.int32), padded_spans)
