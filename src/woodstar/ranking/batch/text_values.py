"""Reads values from text. Their type comes from the model, never from how they look."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.table import BadCell, blank_value
from woodstar.ranking.requests import dtype_of, first_misfit

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
# pandas writes integers so once their column has had a gap. Three zeros could be a thousand.
_WHOLE_FLOAT = re.compile(r"([+-]?[0-9]{1,15})\.0{1,2}")
# What a spreadsheet would run as a formula. A plain number is harmless.
_FORMULA = re.compile(r"(?![-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?\Z)[-=+@\t\r]")


def parse_values(texts: Sequence[str], spec: TensorSpec, *, decimal_comma: bool = False) -> NDArray[Any]:
    """Numbers or booleans. A BadCell's row is an index into `texts`."""
    dtype = dtype_of(spec)
    values = None if decimal_comma or dtype.kind == "b" else _parse_plain(texts, dtype)
    if values is None:
        parsed = [_parse_one(text, spec, index, decimal_comma) for index, text in enumerate(texts)]
        values = np.array(parsed, np.float64 if dtype.kind == "f" else object)
    if (index := first_misfit(values, dtype)) is not None or (index := _first_overflow(values, texts)) is not None:
        raise BadCell(index, f"{texts[index]!r:.80} does not fit the type {spec.dtype}.")
    return values.astype(dtype)


def guard_formula(text: str) -> str:
    """The text as it goes into CSV."""
    return f"'{text}" if _FORMULA.match(text) else text


def _first_overflow(values: NDArray[Any], texts: Sequence[str]) -> int | None:
    """Python reads 1e999 as infinity."""
    infinite = np.flatnonzero(np.isinf(values)).tolist() if values.dtype.kind == "f" else []
    return next((index for index in infinite if any(map(str.isdigit, texts[index]))), None)


def _parse_plain(texts: Sequence[str], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    if "_" in "".join(texts):  # which Python alone takes for a part of a number
        return None
    try:
        if dtype.kind == "f":
            return np.fromiter(map(float, texts), np.float64, len(texts))
        return np.fromiter(map(int, texts), np.int64, len(texts))
    except (ValueError, OverflowError):
        return None


def _parse_one(text: str, spec: TensorSpec, index: int, decimal_comma: bool) -> Any:
    text, kind = text.strip().replace("\N{MINUS SIGN}", "-"), dtype_of(spec).kind
    if not text:
        return blank_value(spec, index)
    if kind == "b":
        if text.lower() not in _TRUTHS:
            raise BadCell(index, f"{text!r:.80} is not true, false, 1 or 0.")
        return _TRUTHS[text.lower()]
    try:
        if "_" in text or (decimal_comma and "." in text):
            raise ValueError
        number = text.replace(",", ".") if decimal_comma else text
        if kind == "f":
            return float(number)
        return int(whole[1] if (whole := _WHOLE_FLOAT.fullmatch(number)) else number)
    except ValueError:
        raise BadCell(index, _explain(text, kind, decimal_comma)) from None


def _explain(text: str, kind: str, decimal_comma: bool) -> str:
    problem = f"{text!r:.80} is not {'a number' if kind == 'f' else 'a whole number'}."
    if kind != "f" and re.fullmatch(r"[-+]?[0-9.,]+[eE]\+?[0-9]+", text):
        return f"{problem} A spreadsheet may have rounded a long id: format the column as text, and fill it again."
    if kind == "f" and not decimal_comma and re.fullmatch(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", text):
        return f"{problem} If the comma is a decimal mark, add --decimal-comma; if it parts thousands, remove it."
    if not decimal_comma and re.fullmatch(r"[-+]?[0-9]+,0{1,2}", text):
        return f"{problem} If the comma is a decimal mark, add --decimal-comma; a list is 1|2."
    if decimal_comma and "." in text:
        return f"{problem} With --decimal-comma, a number has no point."
    return f"{problem} Write it plainly, with no separator, unit or symbol."
