"""Looking keys up in a fixed list.

A list of keys is one i64 tensor, or two for strings: their `text`, u8, and where each one `ends` in it, i64. Unlike a
string tensor these can be weights, so a large vocabulary is mapped, and costs a run nothing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.hashes import farm_hash
from woodstar.compiler.ir.op import Array, Environment, Op
from woodstar.compiler.ir.sizes import Size
from woodstar.compiler.ir.types import TensorType, element_of, ranked_shape, require, shape_of
from woodstar.errors import WoodstarError

MAX_KEYS = 2**29


def pack_strings(strings: Sequence[bytes]) -> list[Array]:
    ends = np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)))
    return [np.frombuffer(b"".join(strings), np.uint8), ends]


def listed_keys(*keys: Array) -> list[Any]:
    if len(keys) == 1:
        return list(keys[0].tolist())
    text = keys[0].tobytes()
    return [text[start:end] for start, end in pairwise([0, *keys[1].tolist()])]


def key_count(keys: Sequence[SSAValue]) -> Size:
    require([element_of(x) for x in keys] in (["i64"], ["u8", "i64"]), "keys are i64, or u8 text and i64 ends")
    return [ranked_shape(x, 1) for x in keys][-1][0]


def require_index(index: SSAValue, keys: Sequence[SSAValue]) -> None:
    require(index.type == _index_type(keys), "its index is that of its keys")


def _index_type(keys: Sequence[SSAValue]) -> TensorType:
    count = key_count(keys)
    require(isinstance(count, int) and count <= MAX_KEYS, f"the number of keys is fixed, and at most {MAX_KEYS:,}")
    assert isinstance(count, int)
    return TensorType.of((2 << max(count - 1, 0).bit_length(),), "i32")


class IndexKeys(Op):
    """keys -> slots, a power of two of them and at least half empty. A slot holds a key's position, or -1.

    A key is in the first free slot from its FarmHash on; an integer is hashed as 8 bytes. Of equal keys the last wins.
    """

    name = "ws.index_keys"
    arity = (1, 2)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        return [_index_type(self.operands)]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        keys, slots = listed_keys(*operands), [-1] * environment.size(shape_of(self.result)[0])
        for position, key in enumerate(keys):
            slot = farm_hash(key if isinstance(key, bytes) else key.to_bytes(8, "little", signed=True)) % len(slots)
            while slots[slot] >= 0 and keys[slots[slot]] != key:
                slot = (slot + 1) % len(slots)
            slots[slot] = position
        return [np.array(slots, np.int32)]


class FindKeys(Op):
    """x, index, keys -> each element's position among the keys, or -1."""

    name = "ws.find_keys"
    arity = (3, 4)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        x, index, *keys = self.operands
        require_index(index, keys)
        require(element_of(x) == ("i64" if len(keys) == 1 else "string"), "it looks for what its keys are")
        return [TensorType.of(shape_of(x), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        x, _, *keys = operands
        positions = {key: position for position, key in enumerate(listed_keys(*keys))}
        return [np.array([positions.get(key, -1) for key in x.ravel().tolist()], np.int64).reshape(x.shape)]


class ReadStrings(Op):
    """positions, text, ends -> the strings at those positions."""

    name = "ws.read_strings"
    arity = (3,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        key_count(self.operands[1:])
        require(element_of(self.operands[0]) == "i64", "positions are i64")
        return [TensorType.of(shape_of(self.operands[0]), "string")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        positions, strings = operands[0], listed_keys(*operands[1:])
        for position in positions.flat:
            if not 0 <= position < len(strings):
                raise WoodstarError(f"The id {position} is out of range: there are {len(strings)} strings.")
        return [np.array([strings[position] for position in positions.flat], object).reshape(positions.shape)]
