"""Writing a file so that no reader ever sees a part of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def write_whole(path: Path, data: bytes | memoryview, *, staging: Path | None = None) -> None:
    with writing_whole(path, staging=staging) as file:
        file.write(data)


@contextmanager
def writing_whole(path: Path, *, staging: Path | None = None) -> Iterator[BinaryIO]:
    """The bytes wait in the folder `staging`, or else beside `path`."""
    part = (staging or path.parent) / f".woodstar-{os.urandom(8).hex()}.incomplete"
    try:
        with part.open("xb") as file:
            yield file
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
