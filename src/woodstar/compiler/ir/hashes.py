"""Hashes of strings. A model's rows were trained under them, so each must give TensorFlow's very bits."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.types import TensorType, element_of, require, shape_of

_BITS = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MURMUR_FACTOR = 0xC6A4A7935BD1E995

KINDS = ("farm", "murmur", "sip")


def _word(text: bytes, at: int, size: int = 8) -> int:
    """A negative place counts from the end."""
    return int.from_bytes(text[at:][:size], "little")


def _right(x: int, bits: int) -> int:
    x &= _BITS
    return (x >> bits | x << 64 - bits) & _BITS


def _fold(x: int) -> int:
    x &= _BITS
    return x ^ x >> 47


def _pair(u: int, v: int, factor: int) -> int:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor & _BITS


def _quad(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
    return _right(a + b, 43) + _right(c, 30) + d, a + _right(b + salt, 18) + c


def _absorb(text: bytes, a: int, b: int) -> tuple[int, int]:
    w, x, y, z = struct.unpack("<4Q", text)
    total = a + w + x + y
    return total + z, _right(b + a + w + z, 21) + _right(total, 44) + a + w


def farm_hash(text: bytes) -> int:
    """FarmHash's Fingerprint64."""
    size, factor = len(text), _K2 + 2 * len(text)
    if size > 64:
        return _farm_hash_long(text)
    if size > 16:
        a = _word(text, 0) * (_K2 if size > 32 else _K1)
        y, v = _quad(a, _word(text, 8), _word(text, -8) * factor, _word(text, -16) * _K2, _K2)
        z = _pair(y, v, factor)
        if size <= 32:
            return z
        g, h = (y + _word(text, -32)) * factor, (z + _word(text, -24)) * factor
        return _pair(*_quad(_word(text, 16) * factor, _word(text, 24), g, h, a), factor)
    if size >= 8:
        a, b = _word(text, 0) + _K2, _word(text, -8)
        return _pair(_right(b, 37) * factor + a, (_right(a, 25) + b) * factor, factor)
    if size >= 4:
        return _pair(size + 8 * _word(text, 0, 4), _word(text, -4, 4), factor)
    if size:
        return _fold((text[0] + 256 * text[size // 2]) * _K2 ^ (size + 4 * text[-1]) * _K0) * _K2 & _BITS
    return _K2


def _farm_hash_long(text: bytes) -> int:
    """Blocks of 64 bytes. The last overlaps the one before it, and is mixed with other factors."""
    x, y = 81 * _K2 + _word(text, 0), 81 * _K1 + 113
    z, v, w, factor, weight = _fold(y * _K2 + 113) * _K2, (0, 0), (0, 0), _K1, 1
    whole = (len(text) - 1) // 64
    for number in range(whole + 1):
        block = text[64 * number : 64 * number + 64] if number < whole else text[-64:]
        if number == whole:
            factor, weight = _K1 + 2 * (z & 0xFF), 9
            first = w[0] + (len(text) - 1) % 64
            v, w = (v[0] + first, v[1]), (2 * first + v[0], w[1])
        x = _right(x + y + v[0] + _word(block, 8), 37) * factor ^ w[1] * weight
        y = _right(y + v[1] + _word(block, 48), 42) * factor + v[0] * weight + _word(block, 40)
        z = _right(z + w[0], 33) * factor
        v, w = _absorb(block[:32], v[1] * factor, x + w[0]), _absorb(block[32:], z + w[1], y + _word(block, 16))
        x, z, v, w = z & _BITS, x & _BITS, (v[0] & _BITS, v[1] & _BITS), (w[0] & _BITS, w[1] & _BITS)
    return _pair(_pair(v[0], w[0], factor) + _fold(y) * _K0 + z, _pair(v[1], w[1], factor) + x, factor)


def murmur_hash(text: bytes, seed: int) -> int:
    """MurmurHash64A."""
    state = seed ^ len(text) * MURMUR_FACTOR
    for at in range(0, len(text), 8):
        word = _word(text[at : at + 8], 0)
        mixed = _fold(word * MURMUR_FACTOR) * MURMUR_FACTOR if at + 8 <= len(text) else word
        state = (state ^ mixed) * MURMUR_FACTOR & _BITS
    return _fold(_fold(state) * MURMUR_FACTOR)


def sip_hash(text: bytes, first_key: int, second_key: int) -> int:
    """SipHash-2-4."""
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [(constant ^ key) & _BITS for constant, key in zip(constants, (first_key, second_key) * 2, strict=True)]

    def stir(rounds: int) -> None:
        for a, b, left, turn in [(0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)] * rounds:
            total = v[a] + v[b] & _BITS
            v[a], v[b] = _right(total, turn), _right(v[b], 64 - left) ^ total

    for (word,) in struct.iter_unpack("<Q", text + bytes(7 - len(text) % 8) + bytes([len(text) % 256])):
        v[3] ^= word
        stir(2)
        v[0] ^= word
    v[2] ^= 0xFF
    stir(4)
    return int(v[0] ^ v[1] ^ v[2] ^ v[3])


class Hash(Op):
    """Each string's hash modulo `buckets`, or with no buckets its 64 bits. Murmur's seed is the first of `key`."""

    name = "ws.hash"
    arity = (1,)
    exact = True
    kind = Setting[str]("farm")
    buckets = Setting[int](0)
    key = Setting[tuple[int, ...]]((0, 0))

    def infer(self) -> Sequence[Attribute]:
        require(element_of(self.operands[0]) == "string", "it takes strings")
        require(self.kind in KINDS and self.buckets >= 0 and len(self.key) == 2, "it has a kind, buckets and two keys")
        return [TensorType.of(shape_of(self.operands[0]), "i64")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        (strings,), key, buckets = operands, self.key, self.buckets or 2**64
        functions = farm_hash, lambda text: murmur_hash(text, key[0]), lambda text: sip_hash(text, *key)
        hashes = [value % buckets for value in map(functions[KINDS.index(self.kind)], strings.flat)]
        return [np.array(hashes, np.uint64).view(np.int64).reshape(strings.shape)]
