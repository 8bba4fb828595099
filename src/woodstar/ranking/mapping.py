"""Maps a model's files, and takes their page faults ahead of its requests."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.extent import map_whole
from woodstar.runtime import _native
from woodstar.store.space import available_memory

_LARGE = 16 << 20


def map_early(path: Path) -> Bytes:
    """Ids scatter over a table, so its first requests would fault on thousands of pages, even if all are in memory."""
    file = map_whole(path)
    # Linux says that all pages are in memory to a user who can't write the file, and then they would be read.
    if file.size >= _LARGE and file.size <= available_memory() // 2:
        with suppress(RuntimeError):  # no thread is to be had
            threading.Thread(target=_native.map_resident_pages, args=(file,), daemon=True).start()
    return file


class MappedFiles:
    """Each is mapped once."""

    def __init__(self) -> None:
        self.get = cache(map_early)

    def expect(self, paths: Iterable[Path]) -> None:
        """For before a compilation, which then hides the time. The frontend reports a file that can't be read."""
        for path in paths:
            with suppress(WoodstarError):
                self.get(path)
