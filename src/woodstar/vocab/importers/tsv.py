r"""Lines of an id, a token and perhaps a score, parted by tabs. A text is encoded by longest match.

A token is the text that it matches, with the escapes \\, \t, \n, \r and \xNN.
"""

import math
import re

from woodstar.errors import WoodstarError
from woodstar.vocab.definition import AddedToken, Definition, Model
from woodstar.vocab.image import MAX_TOKENS
from woodstar.vocab.importers import pipeline
from woodstar.vocab.importers.split_rules import BYTES
from woodstar.vocab.spelling import token_spelling

_ESCAPES = {b"\\": b"\\", b"t": b"\t", b"n": b"\n", b"r": b"\r"}
_ESCAPE = re.compile(rb"\\([\\tnr]|x[0-9A-Fa-f]{2})")
_NOT_PLAIN = re.compile(rb'[\x00-\x1f\x7f"]|\A(?= *[-=+@]).')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_MOST_TITLES = 10
_SPECIAL = re.compile(r"<\|[^|\s]+\|>|</?s>|<(unk|pad|bos|eos|cls|sep|mask)>|\[(UNK|PAD|BOS|EOS|CLS|SEP|MASK)\]", re.I)
_UNKNOWNS, _STARTS, _ENDS = ("<unk>", "[unk]"), ("<s>", "<bos>", "[bos]", "[cls]"), ("</s>", "<eos>", "[eos]", "[sep]")


def escape(token: bytes) -> str:
    """Control characters are escaped too, and what a spreadsheet would take for a quoted field or a formula."""
    for letter, character in _ESCAPES.items():
        token = token.replace(character, b"\\" + letter)
    return _NOT_PLAIN.sub(lambda found: rb"\x%02x" % found[0][0], token).decode(errors="backslashreplace")


def _unescaped(text: str) -> bytes:
    return _ESCAPE.sub(lambda found: _ESCAPES.get(found[1]) or bytes([int(found[1][1:], 16)]), text.encode())


def _rows(lines: list[str]) -> list[list[str]]:
    """Quotes are a spreadsheet's if every cell that has one is quoted whole. In any other file they are text."""
    rows = [line.split("\t") for line in lines]
    if not all(_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell):
        return rows
    return [[cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in row] for row in rows]


def _in_order(rows: list[list[str]]) -> list[list[str]]:
    """A header that names the id column also says where the others are. It and all before it become blank."""
    for start, header in enumerate(rows[: _MOST_TITLES + 1], 1):
        names = [cell.strip().lower() for cell in header]
        if any(map(str.isdigit, names)):
            break
        if "id" in names and "token" in names:
            columns = [names.index(name) for name in ("id", "token", "score") if name in names]
            return [[]] * start + [[row[at] if at < len(row) else "" for at in columns] for row in rows[start:]]
        if "id" in names and "score" in names and names[:3:2] != ["id", "score"]:
            raise WoodstarError(f"its header, on line {start}, has no column named token")
    return rows


def _entries(lines: list[str]) -> dict[int, tuple[bytes, float]]:
    """Lines before the first entry may be titles or a header."""
    entries: dict[int, tuple[bytes, float]] = {}
    for number, (line, row) in enumerate(zip(lines, _in_order(_rows(lines)), strict=True), 1):
        if not "".join(row).strip():
            continue
        id_text, *rest = row
        is_id = re.fullmatch(r" *[0-9]{1,9} *", id_text)
        has_score = re.fullmatch(r" *-?[0-9.]+ *", "".join(rest[1:2]))
        if not (is_id or has_score or entries or number > _MOST_TITLES):
            continue
        if not is_id or not rest or "".join(rest[2:]).strip():
            raise WoodstarError(f"line {number}, {line!r:.80}, is not an id, a token and a score, parted by tabs")
        id = int(id_text)
        if id in entries or id >= MAX_TOKENS:
            problem = "an earlier line has" if id in entries else f"is beyond the limit of {MAX_TOKENS - 1:,}"
            raise WoodstarError(f"line {number} has the id {id}, which {problem}")
        entries[id] = _unescaped(rest[0]), _score("".join(rest[1:2]), number)
    if not any(token for token, _ in entries.values()):
        raise WoodstarError("no line of it has an id, a token and a score, parted by tabs")
    return entries


def _score(text: str, number: int) -> float:
    try:
        score = float(text.strip() or 0)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise WoodstarError(f"line {number} has the score {text!r:.80}, and not a number such as -1.5")
    return score


def read(lines: list[str]) -> Definition:
    entries = _entries(lines)
    keys, scores = zip(*(entries.get(id, (b"", 0.0)) for id in range(max(entries) + 1)), strict=True)
    # If a token is only a part of a character, tokens are spelled as in a byte-level vocabulary.
    byte_level = any(key.decode(errors="ignore").encode() != key for key in keys)
    tokens = [token_spelling(key, verbatim=not byte_level) for key in keys]
    definition = Definition(tokens, {}, Model.LongestMatch, scores=list(scores))
    for id, token in enumerate(tokens):
        if token.isascii() and _SPECIAL.fullmatch(token):
            definition.added.setdefault(token, AddedToken(id, token, special=True))
        elif token:
            definition.pieces.setdefault(token, id)
    fallback = {"type": "ByteFallback"}
    pipeline.set_parts(definition, {"pre_tokenizer": BYTES, "decoder": BYTES} if byte_level else {"decoder": fallback})

    def first_of(names: tuple[str, ...]) -> list[int]:
        return [token.id for token in definition.added.values() if token.content.lower() in names][:1]

    definition.prefix, definition.suffix = first_of(_STARTS), first_of(_ENDS)
    definition.unknown = next(iter(first_of(_UNKNOWNS)), None)
    definition.padding = next(iter(first_of(("<pad>", "[pad]"))), None)
    definition.byte_fallback = not byte_level
    return definition
