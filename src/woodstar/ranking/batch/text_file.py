"""A table that is UTF-8 text, in a file, a gzipped file or a pipe."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TypeVar, cast

from woodstar.errors import WoodstarError
from woodstar.ranking.batch.table import CHUNK_SIZE, Table

MAX_LINE_CHARACTERS = 1 << 24
MAX_BATCH_CHARACTERS = 1 << 26

T = TypeVar("T")


class TextTable(Table):
    progress_unit = "bytes"

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._file = name, file
        self.total = os.fstat(file.fileno()).st_size if file.seekable() else 0
        data = cast(BinaryIO, gzip.GzipFile(fileobj=file)) if name.lower().endswith(".gz") else file
        # Bytes that are no UTF-8 are let through to `_lines`, which knows what line they are on.
        self._text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="surrogateescape", newline="")
        self._characters = 0  # of the lines so far

    @property
    def done(self) -> int:
        return self._file.tell() if self.total else 0

    def _take(self, rows: Iterator[T], count: int, step: int | None, size: int = 0) -> list[T]:
        """For `read`, from rows that are made of `_lines` as they are asked for."""
        taken, end, batch_start = list[T](), self._characters + (size or CHUNK_SIZE), self._characters
        for row in islice(rows, min(count, sys.maxsize)):
            taken.append(row)
            if step and len(taken) % step == 0:
                batch_start = self._characters
                if batch_start >= end:
                    break
            elif self._characters - batch_start > MAX_BATCH_CHARACTERS:
                raise WoodstarError(
                    f"{self.name} has over {MAX_BATCH_CHARACTERS:,} characters in one batch of {step or count:,} rows. "
                    "Give a smaller --batch-size."
                )
        return taken

    def _lines(self) -> Iterator[str]:
        number = 0
        try:
            while line := self._text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                self._characters += len(line)
                if len(line) > MAX_LINE_CHARACTERS:
                    raise WoodstarError(f"{self.name}, line {number}, has over {MAX_LINE_CHARACTERS:,} characters.")
                if not line.isascii():
                    line.encode()
                yield line
        except UnicodeEncodeError as error:
            byte = ord(error.object[error.start]) & 0xFF
            raise WoodstarError(
                f"{self.name} is not UTF-8 text: line {number} has the byte 0x{byte:02x}. Save it as UTF-8."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise WoodstarError(f"{self.name} is damaged or cut short: {error}.") from None
