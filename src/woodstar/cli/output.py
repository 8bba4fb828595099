"""Results, on standard output."""

import json
import os
import sys
from collections.abc import Collection, Iterable, Sequence

from woodstar.errors import WoodstarError
from woodstar.progress import printable


def write(text: str) -> None:
    """A pipe or a file gets the text as it is. A terminal gets no control characters from it."""
    stream = sys.stdout
    if stream is None:
        raise WoodstarError("Standard output is closed, so there is nowhere to put the result.")
    if stream.isatty():
        text = printable(text.replace("\r", ""))
    try:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        # Python flushes again at exit, and would complain of what is still in the buffer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)  # the reader has all it wants
        raise WoodstarError(f"Standard output can't be written: {error.strerror}.") from error


def write_json(result: object) -> None:
    write(json.dumps(result, allow_nan=False) + "\n")


def write_table(rows: Iterable[Sequence[str]], *, right: Collection[int] = (), indent: str = "") -> None:
    write(format_table(rows, right=right, indent=indent))


def format_table(rows: Iterable[Sequence[str]], *, right: Collection[int] = (), indent: str = "") -> str:
    """Columns are aligned to the left, but for those numbered in `right`."""
    cells = [[printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        for row in cells
    )
    return "".join(f"{indent}{line.rstrip()}\n" for line in lines)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
