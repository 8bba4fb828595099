"""Writing a small file so that no reader ever sees a part of it."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes | memoryview, *, staging: Path | None = None) -> None:
    """The bytes wait in the folder `staging`, or else beside `path`."""
    part = (staging or path.parent) / f".woodstar-{os.urandom(8).hex()}.incomplete"
    try:
        part.write_bytes(data)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
