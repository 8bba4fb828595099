"""Reading text from a file or from standard input. In a prompt, every kind of line ending becomes a newline."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from woodstar.errors import WoodstarError

STANDARD_INPUT = "-"
MAX_PROMPT_CHARACTERS = 16_000_000
MAX_EXACT_BYTES = 100_000_000


def name_of(file: str) -> str:
    return "Standard input" if file == STANDARD_INPUT else file


def read_prompt(file: str) -> str:
    with _open(file) as stream:
        return _checked(stream.read(MAX_PROMPT_CHARACTERS + 1), file)


def read_lines(file: str = STANDARD_INPUT) -> Iterator[str]:
    with _open(file) as stream:
        while line := stream.readline(MAX_PROMPT_CHARACTERS + 1):
            yield _checked(line, file)


def read_exactly(file: str) -> str:
    """All but a byte-order mark."""
    with _open(file) as stream:
        data = stream.buffer.read(MAX_EXACT_BYTES + 1)
    if len(data) > MAX_EXACT_BYTES:
        raise WoodstarError(f"{name_of(file)} has over {MAX_EXACT_BYTES:,} bytes, the limit. Split it.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _not_text(f"{name_of(file)}, line {line},", error.object[error.start]) from error


def require_short(characters: int, file: str) -> None:
    if characters > MAX_PROMPT_CHARACTERS:
        raise WoodstarError(f"{name_of(file)} has over {MAX_PROMPT_CHARACTERS:,} characters, the limit for a prompt.")


@contextmanager
def _open(file: str) -> Iterator[TextIO]:
    is_path = file != STANDARD_INPUT
    try:
        with open(file if is_path else 0, encoding="utf-8-sig", closefd=is_path) as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise _not_text(file, error.object[error.start]) from error
    except OSError as error:
        raise WoodstarError(f"{name_of(file)} can't be read: {error.strerror}.") from error


def _checked(text: str, file: str) -> str:
    """The last newline is dropped: editors and `echo` add it unasked."""
    if "\0" in text:
        raise _not_text(file, 0)
    require_short(len(text), file)
    return text.removesuffix("\n")


def _not_text(file: str, byte: int) -> WoodstarError:
    return WoodstarError(f"{name_of(file)} is not UTF-8 text: it has the byte 0x{byte:02x}. Save it as UTF-8.")
