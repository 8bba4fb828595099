"""Measuring, cutting and joining strings. A string is any bytes; a separator is a u8 vector."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from xdsl.ir import Attribute, SSAValue

from woodstar.compiler.ir.op import Array, Environment, Op, Setting
from woodstar.compiler.ir.sizes import Shape, Size
from woodstar.compiler.ir.types import TensorType, element_of, ranked_shape, require, shape_of
from woodstar.errors import WoodstarError

SPLITS = ("separator", "whitespace", "any", "any_but_empty")


def require_elements(operands: Sequence[SSAValue], *elements: str) -> None:
    require(tuple(map(element_of, operands)) == elements, f"it takes {', '.join(elements)}")


def string_array(strings: Sequence[bytes], shape: tuple[int, ...]) -> Array:
    return np.array(strings, object).reshape(shape)


def bag_types(rows: Size, bound: Shape) -> list[TensorType]:
    """The first results of an op that gives a list for each row, and binds their total and the longest's length.

    They are each item's row and place in it, and an empty tensor [rows, longest, 0], which is there for its shape.
    """
    require(len(bound) == 2, "it binds a total and a longest length")
    return [TensorType.of((bound[0], 2), "i64"), TensorType.of((rows, bound[1], 0), "bool")]


def bag_arrays(lengths: Sequence[int]) -> list[Array]:
    indices = [(row, place) for row, length in enumerate(lengths) for place in range(length)]
    return [np.array(indices, np.int64).reshape(-1, 2), np.empty((len(lengths), max(lengths, default=0), 0), bool)]


def _starts(text: bytes, characters: int) -> Sequence[int]:
    """Where each byte starts, or each UTF-8 character: at every byte that continues none."""
    return [at for at, byte in enumerate(text) if byte & 0xC0 != 0x80] if characters else range(len(text))


class StringLength(Op):
    name = "ws.string_length"
    arity = (1,)
    exact = True
    characters = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string")
        return [TensorType.of(shape_of(self.operands[0]), "i32")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        lengths = [len(_starts(text, self.characters)) for text in operands[0].flat]
        return [np.array(lengths, np.int32).reshape(operands[0].shape)]


class Substring(Op):
    """strings, starts, lengths. A negative start counts from the end; a negative length takes all that is left."""

    name = "ws.substring"
    arity = (3,)
    exact = True
    characters = Setting[int](0)

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string", "i64", "i64")
        require(len(set(map(shape_of, self.operands))) == 1, "its operands have one shape")
        return [self.operands[0].type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        pieces = []
        for text, start, length in zip(*(x.ravel().tolist() for x in operands), strict=True):
            places = [*_starts(text, self.characters), len(text)]
            count = len(places) - 1
            if not -count <= start <= count:
                raise WoodstarError(f"A substring starts at {start}, but the string's length is {count}.")
            first = start + count * (start < 0)
            pieces.append(text[places[first] : places[count if length < 0 else min(first + length, count)]])
        return [string_array(pieces, operands[0].shape)]


class Strip(Op):
    """Drops ASCII white space from both ends."""

    name = "ws.strip"
    arity = (1,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string")
        return [self.operands[0].type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        return [string_array([text.strip() for text in operands[0].flat], operands[0].shape)]


class Translate(Op):
    """strings, table i32 [256]: replaces each byte by its entry, or drops it if that is negative."""

    name = "ws.translate"
    arity = (2,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string", "i32")
        require(shape_of(self.operands[1]) == (256,), "its table has an entry for each byte")
        return [self.operands[0].type]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        strings, table = operands
        replaced, dropped = table.astype(np.uint8).tobytes(), bytes(np.flatnonzero(table < 0).tolist())
        return [string_array([text.translate(replaced, dropped) for text in strings.flat], strings.shape)]


class SplitStrings(Op):
    """strings [rows], separator -> a bag of pieces for each row, and the pieces.

    It cuts at each `separator`, at runs of `whitespace`, or at `any` of the separator's bytes (between all bytes, if it
    has none). The first two make at most `most` cuts, unless that is negative.
    """

    name = "ws.split_strings"
    arity = (2,)
    exact = True
    at = Setting[str]()
    most = Setting[int](-1)

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string", "u8")
        (rows,), (length,) = (ranked_shape(x, 1) for x in self.operands)
        require(self.at in SPLITS and (self.at != "separator" or length != 0), "it has somewhere to cut")
        return [*bag_types(rows, self.bound), TensorType.of(self.bound[:1], "string")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        rows = [self._split(text, operands[1].tobytes()) for text in operands[0]]
        return [*bag_arrays([*map(len, rows)]), string_array([piece for row in rows for piece in row], (-1,))]

    def _split(self, text: bytes, separator: bytes) -> list[bytes]:
        if self.at == "separator" or (self.at == "whitespace" and self.most == 0):
            return text.split(separator or b" ", self.most)
        if self.at == "whitespace":
            pieces = text.split(None, self.most)
            return pieces + [b""] * (len(pieces) == self.most)  # what is left after the last cut counts, even if empty
        if not separator or not text:
            return [bytes([byte]) for byte in text]
        pieces = text.translate(bytes.maketrans(separator, separator[:1] * len(separator))).split(separator[:1])
        return [piece for piece in pieces if piece or self.at == "any"]


class JoinStrings(Op):
    """strings [n], counts [rows], separator -> [rows]: each joins its count of the strings, in order."""

    name = "ws.join_strings"
    arity = (3,)
    exact = True

    def infer(self) -> Sequence[Attribute]:
        require_elements(self.operands, "string", "i64", "u8")
        return [TensorType.of([ranked_shape(x, 1) for x in self.operands][1], "string")]

    def evaluate(self, environment: Environment, *operands: Any) -> Sequence[Array]:
        strings, counts, separator = operands[0].tolist(), operands[1].tolist(), operands[2].tobytes()
        if min(counts, default=0) < 0 or sum(counts) != len(strings):
            raise WoodstarError("The counts of the strings to join don't add up to their number.")
        spans = pairwise(accumulate(counts, initial=0))
        return [string_array([separator.join(strings[start:end]) for start, end in spans], (-1,))]

    def expansion(self, *operands: Array) -> Size:
        return operands[0].size * operands[2].size
