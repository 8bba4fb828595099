"""The lookup structures of a vocabulary image. native/vocab/image.h reads them."""

import struct
from collections import Counter, deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native

ID_BITS = 21
MERGE = np.dtype([("pair", "<u8"), ("merged", "<u4")])
"""`pair` is the rank, the left id and the right id, from the top down."""

_POINT_BLOCK = 128
_GOLDEN, _SCRAMBLE = 0x9E3779B97F4A7C15, np.uint64(0xD6E8FEB86659FD93)


def string_offsets(strings: Sequence[bytes]) -> bytes:
    return np.cumsum([0, *map(len, strings)]).astype("<u4").tobytes()


def _scaled(hashes: NDArray[np.uint64], count: int) -> NDArray[np.int64]:
    return ((hashes >> 32) * count >> 32).astype(np.int64)


def _place(hashes: NDArray[np.uint64]) -> tuple[NDArray[np.int64], int, bytes]:
    """A perfect hash: each entry's slot, the count of slots, and each bucket's pilot. See ws_slot in lookup.h.

    The fullest buckets go first. All of one size try the same pilot at once, and keep it if their slots are free.
    """
    slot_count, bucket_count = len(hashes) * 9 // 8 + 8, len(hashes) // 2 + 1
    buckets = _scaled(hashes, bucket_count)
    order = np.argsort(buckets, kind="stable")
    sizes = np.bincount(buckets)[buckets[order]]
    slots, pilots = np.empty_like(buckets), np.zeros(bucket_count, "<u4")
    taken, claims = np.zeros(slot_count, np.bool_), np.empty(slot_count, np.int64)
    for size in np.unique(sizes)[::-1]:
        waiting = order[sizes == size].reshape(-1, size)  # [buckets, size] entries
        for pilot in range(2**16):
            tried = _scaled((hashes[waiting] ^ np.uint64(pilot * _GOLDEN % 2**64)) * _SCRAMBLE, slot_count)
            claims[tried] = waiting
            fits = ((claims[tried] == waiting) & ~taken[tried]).all(axis=1)
            slots[waiting[fits]], taken[tried[fits]], pilots[buckets[waiting[fits, 0]]] = tried[fits], True, pilot
            waiting = waiting[~fits]
            if not len(waiting):
                break
        else:
            raise WoodstarError("too many of its tokens or merges have nearly the same hash")
    for shift in 24, 28:
        np.bitwise_or.at(pilots, buckets, (0x10000 << (hashes >> shift & 15)).astype(np.uint32))
    return slots, slot_count, pilots.tobytes()


def token_table(keys: Sequence[bytes], verbatim: NDArray[np.bool_], ids: Sequence[int]) -> tuple[bytes, bytes]:
    """The slots and the pilots."""
    hashes = np.fromiter((_native.vocab.hash_bytes(keys[id]) for id in ids), np.uint64)
    hashes = np.where(verbatim[ids], ~hashes, hashes)
    slots, size, pilots = _place(hashes)
    table = np.full(size, 2**32 - 1, "<u4")
    table[slots] = (hashes << ID_BITS | np.array(ids, np.uint64)).astype(np.uint32)
    return table.tobytes(), pilots


def merge_table(merges: NDArray[np.int64]) -> tuple[bytes, bytes]:
    """The slots and the pilots, for [merges, 4] as in a Definition. Of merges of one pair, the last counts."""
    left, right, merged, rank = merges.astype(np.uint64)[::-1].T
    pairs, kept = np.unique(left << ID_BITS | right, return_index=True)
    slots, size, pilots = _place(pairs * np.uint64(_GOLDEN))
    table = np.full(size * MERGE.itemsize, 0xFF, np.uint8).view(MERGE)
    table["pair"][slots], table["merged"][slots] = rank[kept] << 2 * ID_BITS | pairs, merged[kept]
    return table.tobytes(), pilots


def trie(entries: Mapping[bytes, tuple[int, int]]) -> bytes:
    """The nodes, breadth first, of a trie that maps each key to an id and flags."""
    keys = sorted(entries)
    nodes: list[bytes] = []
    # A node is its byte, its depth, and the run of the keys that pass through it. The root has every byte as a child.
    waiting = deque([(0, 0, 0, len(keys))])
    while waiting:
        byte, depth, start, end = waiting.popleft()
        is_key = start < end and len(keys[start]) == depth
        id, flags = entries[keys[start]] if is_key else (-1, 0)
        counts = Counter(key[depth] for key in keys[start + is_key : end])
        following = list(counts) if depth else range(256)
        nodes.append(struct.pack("<iIHBB", id, len(nodes) + len(waiting) + 1, len(following), byte, flags))
        start += is_key
        for child in following:
            waiting.append((child, depth + 1, start, start := start + counts[child]))
    return b"".join(nodes)


def point_map(values: NDArray[np.uint16]) -> bytes:
    """Each block's number among the distinct blocks, and then those."""
    distinct: dict[bytes, int] = {}
    blocks = values.astype("<u2").reshape(-1, _POINT_BLOCK)
    starts_run = np.append(True, (blocks[1:] != blocks[:-1]).any(axis=1))  # most blocks repeat the one before
    numbers = [distinct.setdefault(block.tobytes(), len(distinct)) for block in blocks[starts_run]]
    index: NDArray[np.uint16] = np.array(numbers, "<u2")[np.cumsum(starts_run) - 1]
    return index.tobytes() + b"".join(distinct)
