"""Streams the text to train on: strings, and files of text or JSON Lines, gzipped or not."""

import codecs
import gzip
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.progress import Bar
from woodstar.runtime import _native
from woodstar.vocab.training.parts import BLOCK_BYTES, between_words, parts_of

STANDARD_INPUT = Path("-")
MAX_JSON_LINE_BYTES = 100_000_000
_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")

_Stream = io.BufferedReader | gzip.GzipFile


class Corpus:
    """Yields UTF-8 in parts that can be split on their own. Each string, text file and JSON record is a text."""

    def __init__(
        self, sources: Iterable[str | os.PathLike[str]], *, field: str | None = None, skip_invalid: bool = False
    ) -> None:
        if isinstance(sources, os.PathLike):
            sources = [sources]
        if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
            raise WoodstarError(
                f"Training takes a list of texts and files, not {type(sources).__name__}. "
                "Pass [text] for one text, and Path(name) for a file."
            )
        self._sources, self._field, self._skip_invalid = sources, field, skip_invalid
        self.text_bytes = self.skipped_lines = 0
        self.first_fault = ""

    def __iter__(self) -> Iterator[bytes]:
        # Sizing the files also finds a missing one before the long work.
        listed = self._sources if isinstance(self._sources, Sequence) else ()
        with Bar("Reading", sum(_size(Path(file)) for file in listed if isinstance(file, os.PathLike))) as bar:
            for source in self._sources:
                for part in self._parts(source, bar):
                    self.text_bytes += len(part)
                    yield part

    def _parts(self, source: object, bar: Bar) -> Iterator[bytes]:
        if isinstance(source, os.PathLike):
            return self._read(Path(source), bar)
        if isinstance(source, str):
            return parts_of(source)
        raise WoodstarError(f"A text to train on must be a str, or a Path for a file, not {type(source).__name__}.")

    def _read(self, path: Path, bar: Bar) -> Iterator[bytes]:
        ending = Path(path.name.lower().removesuffix(".gz")).suffix
        is_json = ending in _JSON_ENDINGS or (self._field is not None and ending != ".txt")
        with _naming(path), _open(path) as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            shown = 0
            for part in self._records(stream, path) if is_json else between_words(self._blocks(stream, path)):
                yield part
                position = file.tell() if file.seekable() else 0
                bar.advance(position - shown)
                shown = position

    def _blocks(self, stream: _Stream, path: Path) -> Iterator[bytes]:
        """Whole lines, unless one is longer than a block."""
        line = 1
        block = _next_block(stream).removeprefix(codecs.BOM_UTF8)
        while block:
            yield block if _native.training.is_utf8(block) else b"".join(self._valid_lines(block, path, line))
            line += block.count(b"\n")
            block = _next_block(stream)

    def _valid_lines(self, block: bytes, path: Path, first: int) -> Iterator[bytes]:
        for number, line in enumerate(io.BytesIO(block), first):
            try:
                line.decode()
            except UnicodeDecodeError as error:
                self._refuse(path, number, _not_utf8(error))
            else:
                yield line

    def _records(self, stream: _Stream, path: Path) -> Iterator[bytes]:
        field = "text" if self._field is None else self._field
        for number, line in enumerate(iter(partial(stream.readline, MAX_JSON_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_JSON_LINE_BYTES:
                raise WoodstarError(
                    f"{_name(path)}, line {number}, has over {MAX_JSON_LINE_BYTES:,} bytes, the limit for a record. "
                    "JSON Lines has one record on each line."
                )
            if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                text = _text_of(line, field)
            except WoodstarError as fault:
                self._refuse(path, number, str(fault))
            else:
                yield from parts_of(text)

    def _refuse(self, path: Path, line: int, fault: str) -> None:
        message = f"{_name(path)}, line {line}, {fault}"
        if not self._skip_invalid:
            raise WoodstarError(f"{message}. Mend it, or skip such lines with --skip-invalid (skip_invalid=True).")
        self.skipped_lines += 1
        self.first_fault = self.first_fault or message


def _next_block(stream: _Stream) -> bytes:
    block = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
    for _ in range(3):  # the rest of a character
        if block.endswith(b"\n") or not b"\x80" <= stream.peek(1)[:1] < b"\xc0":
            break
        block += stream.read(1)
    return block


def _text_of(line: bytes, field: str) -> str:
    """Raises a clause, to follow the line's number."""
    try:
        record = json.loads(line.decode())
    except UnicodeDecodeError as error:
        raise WoodstarError(_not_utf8(error)) from None
    except json.JSONDecodeError as error:
        raise WoodstarError(
            f"is not one JSON value ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except (ValueError, RecursionError):
        raise WoodstarError("has JSON that is nested too deeply, or a number that is too long") from None
    if not isinstance(record, dict):
        raise WoodstarError("is not a JSON object")
    value = record
    for key in [field] if field in record else field.split("."):
        if not isinstance(value, dict) or key not in value:
            raise WoodstarError(f"has no field {field!r} (--field chooses among {list(record)!r:.200})")
        value = value[key]
    if not isinstance(value, str):
        raise WoodstarError(f"has {json.dumps(value):.40} in {field!r}, where a string belongs")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise WoodstarError(f"has half of a character, \\u{ord(value[error.start]):04x}") from None
    return value


def _not_utf8(error: UnicodeDecodeError) -> str:
    return f"is not UTF-8 (it has the byte 0x{error.object[error.start]:02x})"


def _name(path: Path) -> str:
    return "Standard input" if path == STANDARD_INPUT else str(path)


def _open(path: Path) -> io.BufferedReader:
    return open(0, "rb", closefd=False) if path == STANDARD_INPUT else path.open("rb")


def _size(path: Path) -> int:
    with _naming(path):
        return (os.fstat(0) if path == STANDARD_INPUT else path.stat()).st_size


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise WoodstarError(f"{_name(path)} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise WoodstarError(f"{_name(path)} can't be read: {error.strerror}.") from None
