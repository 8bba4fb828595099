"""What tells a cache entry that the program or the model has changed."""

import hashlib
import os
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent.parent


@cache
def build_hash(package: Path = PACKAGE) -> str:
    """A hash of the sources, their tables and the native build. Any change may alter a plan or the panels."""
    digest = hashlib.sha256()
    for folder, subfolders, files in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name not in ("__pycache__", "sdk"))
        for name in sorted(files):
            if name.endswith((".py", ".so", ".json")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the time)
                    digest.update(os.fsencode(name) + b"\0")
                    while piece := file.read(1 << 16):
                        digest.update(piece)
    return digest.hexdigest()


def file_identity(path: Path) -> list[int]:
    """Empty for a file that is gone. A program can put mtime back after writing, but not ctime."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
