"""A table that is UTF-8 text, in a file, a gzipped file or a pipe."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO, cast

from woodstar.errors import WoodstarError
from woodstar.ranking.batch.table import Table

MAX_LINE_CHARACTERS = 1 << 24


class TextTable(Table):
    progress_unit = "bytes"

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._file = name, file
        self.total = os.fstat(file.fileno()).st_size if file.seekable() else 0
        data = cast(BinaryIO, gzip.GzipFile(fileobj=file)) if name.lower().endswith(".gz") else file
        # Bytes that are no UTF-8 are let through to `_lines`, which knows what line they are on.
        self._text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="surrogateescape", newline="")

    @property
    def done(self) -> int:
        return self._file.tell() if self.total else 0

    def _lines(self) -> Iterator[str]:
        number = 0
        try:
            while line := self._text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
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
