"""The lookup structures of a vocabulary image. native/vocab/image.h reads them."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from woodstar.runtime import _native
from woodstar.vocab import unicode

ID_BITS = 21
_POINT_BLOCK = 128
_NFC_UNSTABLE = 0x100
_HANGUL_VOWELS, _HANGUL_TRAILS = range(0x1161, 0x1176), range(0x11A8, 0x11C3)


def string_offsets(strings: Sequence[bytes]) -> bytes:
    return np.cumsum([0, *map(len, strings)]).astype("<u4").tobytes()


def _place(hashes: NDArray[np.uint64]) -> tuple[NDArray[np.int64], int, int]:
    """Each entry's slot in a half-full table with linear probing; the count of home slots, and of all slots."""
    homes = 2 * len(hashes)
    home = ((hashes >> 32) * homes >> 32).astype(np.int64)
    order = np.argsort(home, kind="stable")
    # Taken in the order of their homes, each entry lands at its home, or else just after the one before.
    steps = np.arange(len(order))
    slots = np.empty_like(home)
    slots[order] = np.maximum.accumulate(home[order] - steps) + steps
    return slots, homes, int(slots.max(initial=-1)) + 1


def token_table(keys: Sequence[bytes], ids: Sequence[int]) -> tuple[bytes, int]:
    """The slots, and how many of them are homes."""
    slots, homes, size = _place(np.fromiter((_native.vocab.hash_bytes(keys[id]) for id in ids), np.uint64))
    table = np.full(size, -1, "<i4")
    table[slots] = ids
    return table.tobytes(), homes


def merge_table(merges: Sequence[tuple[int, int, int, int]]) -> tuple[bytes, bytes, int]:
    """The slots, each slot's merged token, and how many slots are homes. Of merges of one pair, the last counts."""
    left, right, merged, rank = np.array(merges, np.uint64).reshape(-1, 4)[::-1].T
    pairs, kept = np.unique(left << ID_BITS | right, return_index=True)
    slots, homes, size = _place(pairs * np.uint64(0x9E3779B97F4A7C15))
    table, results = np.full(size, 2**64 - 1, "<u8"), np.full(size, -1, "<i4")
    table[slots] = rank[kept] << 2 * ID_BITS | pairs
    results[slots] = merged[kept]
    return table.tobytes(), results.tobytes(), homes


def trie(entries: Mapping[bytes, tuple[int, int]]) -> bytes:
    """The nodes, breadth first, of a trie that maps each key to an id and flags."""
    children: dict[bytes, set[int]] = {b"": set(range(256))}
    for key in entries:
        for length in range(1, len(key)):
            children.setdefault(key[:length], set()).add(key[length])
    paths = [b""]
    nodes = []
    for path in paths:  # which grows meanwhile
        id, flags = entries.get(path, (-1, 0))
        following = sorted(children.get(path, ()))
        nodes.append(struct.pack("<iIHBB", id, len(paths), len(following), path[-1] if path else 0, flags))
        paths += [path + bytes([byte]) for byte in following]
    return b"".join(nodes)


def point_map(values: NDArray[np.uint16]) -> bytes:
    """Each block's number among the distinct blocks, and then those."""
    distinct: dict[bytes, int] = {}
    blocks = values.astype("<u2").reshape(-1, _POINT_BLOCK)
    starts_run = np.append(True, (blocks[1:] != blocks[:-1]).any(axis=1))  # most blocks repeat the one before
    numbers = [distinct.setdefault(block.tobytes(), len(distinct)) for block in blocks[starts_run]]
    index: NDArray[np.uint16] = np.array(numbers, "<u2")[np.cumsum(starts_run) - 1]
    return index.tobytes() + b"".join(distinct)


def nfc_sections() -> dict[str, bytes]:
    data = unicode.tables()
    traits = np.zeros(unicode.POINTS, np.uint16)
    for order, marks in enumerate(data["marks"], 1):
        traits[marks] = order
    _, seconds, composed = zip(*data["compositions"], strict=True)
    changed = {row[0] for row in data["decompositions"]} - set(composed)
    traits[[*changed, *seconds, *_HANGUL_VOWELS, *_HANGUL_TRAILS]] |= _NFC_UNSTABLE
    return {
        "NFCT": point_map(traits),
        "NFCD": np.array([row + [0] * (5 - len(row)) for row in data["decompositions"]], "<u4").tobytes(),
        "NFCC": np.array(data["compositions"], "<u4").tobytes(),
    }
