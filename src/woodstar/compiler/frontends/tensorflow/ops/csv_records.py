"""Lines of CSV, as a model's own serving function parses them."""

from collections.abc import Sequence

import numpy as np

from woodstar.compiler.builder import STRING, EntryBuilder, Tensor
from woodstar.compiler.frontends.tensorflow.ops.strings import as_vector, join_all, replace_text, split_at, to_number
from woodstar.compiler.frontends.tensorflow.registry import op
from woodstar.compiler.ir.strings import JoinStrings, StringLength, Substring

_QUOTE = b'"'


def _count(g: EntryBuilder, texts: Tensor, byte: bytes) -> Tensor:
    return g.emit(StringLength, texts)[0] - g.emit(StringLength, replace_text(g, texts, byte, b""))[0]


def _rejoined(g: EntryBuilder, rows: Tensor, pieces: Tensor, delimiter: bytes) -> tuple[Tensor, Tensor]:
    """Each field's row and text. A delimiter after an odd number of quotes is inside a field."""
    quotes = _count(g, pieces, _QUOTE)
    g.check(g.equal(g.segment(quotes, rows, None) % 2, 0), "A record's quotes do not pair up.")
    is_first = g.equal(g.cumsum(quotes, 0, exclusive=True) % 2, 0)
    field_rows = g.compress(rows, is_first)
    counts = g.segment(g.full(rows.shape, 1, np.int64), g.cumsum(is_first, 0) - 1, field_rows.size)
    return field_rows, g.emit(JoinStrings, pieces, counts, as_vector(g, delimiter))[0]


def _unquoted(g: EntryBuilder, fields: Tensor) -> tuple[Tensor, Tensor]:
    """Each field's text, and whether it was in quotes."""
    is_quoted = _count(g, fields, _QUOTE) > 0
    lengths = g.where(is_quoted, g.maximum(g.cast(g.emit(StringLength, fields)[0], np.int64) - 2, 0), -1)
    (inner,) = g.emit(Substring, fields, g.cast(is_quoted, np.int64), lengths)
    texts = replace_text(g, inner, 2 * _QUOTE, _QUOTE)
    written = join_all(g, g.constant(_QUOTE), replace_text(g, texts, _QUOTE, 2 * _QUOTE), g.constant(_QUOTE))
    g.check(~is_quoted | g.equal(written, fields), "A field with a quote must be in quotes, with that one doubled.")
    return texts, is_quoted


@op("DecodeCSV")
def _decode(
    g: EntryBuilder,
    records: Tensor,
    *defaults: Tensor,
    field_delim: bytes = b",",
    use_quote_delim: bool = True,
    na_value: bytes = b"",
    select_cols: Sequence[int] = (),
) -> list[Tensor]:
    """With `select_cols`, a record may have further fields."""
    rows, fields = split_at(g, g.reshape(records, [records.size]), field_delim)
    is_quoted = g.constant(False)
    if use_quote_delim:
        rows, fields = _rejoined(g, rows, fields, field_delim)
        fields, is_quoted = _unquoted(g, fields)
    breaks = _count(g, fields, b"\n") + _count(g, fields, b"\r")
    g.check(is_quoted | g.equal(breaks, 0), "A field with a line break must be in quotes.")

    columns = select_cols or range(len(defaults))
    counts, needed = g.segment(g.full(rows.shape, 1, np.int64), rows, records.size), columns[-1] + 1
    fits = counts >= needed if select_cols else g.equal(counts, needed)
    g.check(fits, f"A record has {{}} fields, but the model needs {needed}.", counts)
    starts, results = g.reshape(g.cumsum(counts, 0, exclusive=True), records.shape), []
    for column, default in zip(columns, defaults, strict=True):
        texts = g.take(fields, starts + column)
        is_blank = g.equal(texts, b"") | g.equal(texts, na_value)
        if default.size == 0:
            g.check(~is_blank, f"A record's field {column} is blank, and the model has no default for it.")
        values = (
            texts if default.dtype == STRING else to_number(g, g.where(is_blank, b"0", texts), out_type=default.dtype)
        )
        results.append(values if default.size == 0 else g.where(is_blank, g.reshape(default, []), values))
    return results
