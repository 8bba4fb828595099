"""Hashing, converting, cutting and joining strings."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from woodstar.compiler.builder import STRING, EntryBuilder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.ops.ragged import positions_in_rows, row_ids, row_lengths, splits_of_ids
from woodstar.compiler.frontends.tensorflow.ops.sparse import shape_tensor
from woodstar.compiler.frontends.tensorflow.registry import FLOAT32, DType, Outputs, define, known, known_axes, op
from woodstar.compiler.ir.hashes import Hash
from woodstar.compiler.ir.numerals import FormatNumbers, ParseNumbers
from woodstar.compiler.ir.strings import JoinStrings, SplitStrings, StringLength, Strip, Substring, Translate
from woodstar.compiler.ir.types import ELEMENTS

_MURMUR_SEED = 0xDECAFCAFFE
# One ASCII character or a set of them, written so that RE2 and Python read it alike.
_CHARACTER = rb"\\[tnr!-/:-@\[-`{-~]"
_ONE_BYTE = re.compile(rb"\[(?![\]^])(?:%s|(?!\[:)[ -\[^-~])+\]|%s|[ -#%%-',\-/-=>@-Z_-z~]" % (_CHARACTER, _CHARACTER))
# Plain text, perhaps with both anchors.
_LITERAL = re.compile(rb"(?P<whole>\^)?(?P<text>(?:\\[!-/:-@\[-`{-~]|[^\\^$.|?*+()\[\]{}])*)(?(whole)\$)")


def as_vector(g: EntryBuilder, text: bytes) -> Tensor:
    return g.constant(np.frombuffer(text, np.uint8))


def join(g: EntryBuilder, strings: Tensor, separator: bytes) -> Tensor:
    """Along the last axis."""
    rows = g.size(g.prod(g.shape(strings)[:-1]))
    counts = g.full([rows], strings.shape[-1], np.int64)
    (joined,) = g.emit(JoinStrings, g.reshape(strings, [strings.size]), counts, as_vector(g, separator))
    return g.reshape(joined, strings.shape[:-1])


def split_at(g: EntryBuilder, strings: Tensor, separator: bytes) -> tuple[Tensor, Tensor]:
    """Which of a vector's strings each piece is from, and the pieces."""
    split = _split(g, strings, separator, at="separator")
    return split["indices"][:, 0], split["values"]


def replace_text(g: EntryBuilder, x: Tensor, old: bytes, new: bytes) -> Tensor:
    rows, pieces = split_at(g, g.reshape(x, [x.size]), old)
    counts = g.segment(g.full(rows.shape, 1, np.int64), rows, x.size)
    return g.reshape(g.emit(JoinStrings, pieces, counts, as_vector(g, new))[0], x.shape)


@op("StringToHashBucketFast")
def _farm_hash(g: EntryBuilder, x: Tensor, *, num_buckets: int) -> list[Tensor]:
    return g.emit(Hash, x, buckets=num_buckets)


@op("StringToHashBucket")
def _murmur_hash(g: EntryBuilder, x: Tensor, *, num_buckets: int) -> list[Tensor]:
    return g.emit(Hash, x, kind="murmur", buckets=num_buckets, key=(_MURMUR_SEED, 0))


@op("StringToHashBucketStrong")
def _sip_hash(g: EntryBuilder, x: Tensor, *, num_buckets: int, key: list[int]) -> list[Tensor]:
    return g.emit(Hash, x, kind="sip", buckets=num_buckets, key=tuple(key))


@op("AsString")
def as_string(
    g: EntryBuilder,
    x: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> Tensor:
    if x.dtype == STRING:
        if width > 0:
            raise Unsupported("padding a string is not supported")
        return x
    if x.dtype == bool:
        return g.where(x, b"true", b"false")
    style = "d" if x.dtype.kind != "f" else "g" if shortest else "e" if scientific else "f"
    wide, precision = g.cast(x, f"{x.dtype.kind}8"), 6 if precision < 0 else precision
    return g.emit(FormatNumbers, wide, style=style, flag=fill.decode(), width=max(width, 0), precision=precision)[0]


@op("StringToNumber")
def to_number(g: EntryBuilder, x: Tensor, *, out_type: DType = FLOAT32) -> Tensor:
    return g.emit(ParseNumbers, x, element=ELEMENTS[out_type])[0]


@op("StringLength")
def _length(g: EntryBuilder, x: Tensor, *, unit: bytes = b"BYTE") -> list[Tensor]:
    return g.emit(StringLength, x, characters=int(unit != b"BYTE"))


@op("Substr")
def _substring(g: EntryBuilder, x: Tensor, start: Tensor, length: Tensor, *, unit: bytes = b"BYTE") -> list[Tensor]:
    shape = g.broadcast_shapes(x.shape, start.shape)
    operands = (g.broadcast_to(y, shape) for y in (x, g.cast(start, np.int64), g.cast(length, np.int64)))
    return g.emit(Substring, *operands, characters=int(unit != b"BYTE"))


def _case(change: Callable[[bytes], bytes]) -> Callable[..., list[Tensor]]:
    def convert(g: EntryBuilder, x: Tensor, *, encoding: bytes = b"") -> list[Tensor]:
        if encoding:
            raise Unsupported("only the case of ASCII letters can be changed")
        return g.emit(Translate, x, g.constant(list(change(bytes(range(256)))), np.int32))

    return convert


define({"StringLower": _case(bytes.lower), "StringUpper": _case(bytes.upper)})
define({"StringStrip": lambda g, x: g.emit(Strip, x)})


@op("StaticRegexReplace")
def _replace(
    g: EntryBuilder, x: Tensor, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> list[Tensor]:
    """Enough for Keras's TextVectorization, which strips punctuation, and for cleaning up a feature's values."""
    if pattern and (literal := _LITERAL.fullmatch(pattern)) and b"\\" not in rewrite:
        text = re.sub(rb"\\(.)", rb"\1", literal["text"])
        if literal["whole"]:
            return [g.where(g.equal(x, text), rewrite, x)]
        if replace_global:
            return [replace_text(g, x, text, rewrite)]
    if not (_ONE_BYTE.fullmatch(pattern) and len(rewrite) <= 1 and rewrite != b"\\" and replace_global):
        raise Unsupported(
            "only replacing plain text, or each of a set of ASCII characters by one or none, is supported"
        )
    try:
        # Python warns of these within a set, where RE2 takes them as they are.
        matches = re.compile(
            pattern[:1] + re.sub(rb"(\\.)|([\[&~|])", lambda m: m[1] or b"\\" + m[2], pattern[1:])
        ).match
    except re.error as error:
        raise Unsupported(f"its pattern is not valid: {error}") from None
    table = [(rewrite[0] if rewrite else -1) if matches(bytes([byte])) else byte for byte in range(256)]
    return g.emit(Translate, x, g.constant(table, np.int32))


def _split(g: EntryBuilder, x: Tensor, separator: bytes, **settings: Any) -> Outputs:
    indices, outline, values = g.emit(SplitStrings, x, as_vector(g, separator), fresh=2, **settings)
    return {"indices": indices, "values": values, "shape": shape_tensor(g, outline.shape[:2])}


@op("StringSplit")
def _split_at_any(g: EntryBuilder, x: Tensor, delimiters: Tensor, *, skip_empty: bool = True) -> Outputs:
    return _split(g, x, known(delimiters, "delimiter"), at="any_but_empty" if skip_empty else "any")


@op("StringSplitV2")
def _split_at_separator(g: EntryBuilder, x: Tensor, separator: Tensor, *, maxsplit: int = -1) -> Outputs:
    text = known(separator, "separator")
    return _split(g, x, text, at="separator" if text else "whitespace", most=maxsplit)


@op("StringJoin")
def join_all(g: EntryBuilder, *inputs: Tensor, separator: bytes = b"") -> Tensor:
    shape = g.broadcast_shapes(*(x.shape for x in inputs))
    return join(g, g.stack([g.broadcast_to(x, shape) for x in inputs], -1), separator)


@op("Add", "AddV2")
def _add(g: EntryBuilder, x: Tensor, y: Tensor) -> Tensor:
    return join_all(g, x, y) if x.dtype == STRING else x + y


@op("ReduceJoin")
def _reduce_join(
    g: EntryBuilder, x: Tensor, axes: Tensor, *, keep_dims: bool = False, separator: bytes = b""
) -> Tensor:
    """The first of the axes varies fastest."""
    joined = [axis % x.ndim for axis in reversed(known_axes(axes))]
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    count: Size = g.size(g.prod(shape_tensor(g, [x.shape[axis] for axis in joined])))
    rows = join(g, g.reshape(g.transpose(x, kept + joined), [*(x.shape[axis] for axis in kept), count]), separator)
    return g.expand_dims(rows, joined) if keep_dims else rows


@op("UnsortedSegmentJoin")
def _segment_join(g: EntryBuilder, x: Tensor, ids: Tensor, count: Tensor, *, separator: bytes = b"") -> list[Tensor]:
    if x.ndim != ids.ndim:
        raise Unsupported("each string must have a segment id of its own")
    x, ids = g.reshape(x, [-1]), g.reshape(ids, [-1])
    g.check(ids >= 0, "The segment id {} is negative.", ids)
    # TensorFlow writes no separator while a segment is still empty.
    places = g.arange(ids.size)
    kept = places >= g.take(g.segment(g.where(g.equal(x, b""), ids.size, places), ids, count, "min"), ids)
    x, ids = g.compress(x, kept), g.compress(ids, kept)
    counts = g.segment(g.full(ids.shape, 1, np.int64), ids, count)
    return g.emit(JoinStrings, g.take(x, g.argsort(ids)), counts, as_vector(g, separator))


@op("StringNGrams")
def _ngrams(
    g: EntryBuilder,
    words: Tensor,
    splits: Tensor,
    *,
    separator: bytes,
    ngram_widths: list[int],
    pad_width: int,
    preserve_short_sequences: bool,
) -> Outputs:
    if pad_width or preserve_short_sequences:
        raise Unsupported("padding, and keeping short sequences, are not supported")
    ids = row_ids(g, splits, words.size)
    left = g.take(row_lengths(g, splits), ids) - positions_in_rows(g, splits, ids)
    starts = [g.nonzero(left >= width) for width in ngram_widths]  # each is [n, 1]
    grams = [
        join(g, g.take(words, x + g.arange(width)), separator) for x, width in zip(starts, ngram_widths, strict=True)
    ]
    rows = g.take(ids, g.concat(starts)[:, 0])
    order = g.argsort(rows)
    gram_splits = splits_of_ids(g, g.take(rows, order), splits.size - 1)
    return {"ngrams": g.take(g.concat(grams), order), "ngrams_splits": g.cast(gram_splits, splits.dtype)}
