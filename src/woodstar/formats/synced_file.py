"""A large file that goes to the disk as it is written."""

import os
from collections.abc import Callable
from io import BufferedRandom, FileIO
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

SYNC_BYTES = 16_000_000


class SyncedFile(BufferedRandom):
    """Ctrl-C can't interrupt fsync, which takes seconds for a whole model. So each stretch is synced by a thread
    while the next is written, and the writer never gets further ahead than that.
    """

    def __init__(self, path: Path, mode: str, opener: Callable[[str, int], int] | None = None) -> None:
        super().__init__(FileIO(os.fspath(path), mode, opener=opener))
        self._counting = Lock()
        self._unsynced = 0
        self._syncing: Thread | None = None
        self._error: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        count = super().write(data)
        self._count(count)
        return count

    def write_at(self, offset: int, data: memoryview) -> None:
        """Past the buffer, and from any number of threads at once."""
        while data:  # a disk that fills up takes a part, and fails only the next time
            count = os.pwrite(self.fileno(), data, offset)
            self._count(count)
            data, offset = data[count:], offset + count

    def sync(self) -> None:
        """Returns once all that was written is on the disk."""
        self.flush()
        self._wait()
        os.fsync(self.fileno())

    def _count(self, written: int) -> None:
        with self._counting:
            self._unsynced += written
            if self._unsynced >= SYNC_BYTES:
                self._wait()
                thread = Thread(target=self._sync_behind, args=[self.fileno()], daemon=True)
                thread.start()
                self._unsynced, self._syncing = 0, thread

    def _sync_behind(self, descriptor: int) -> None:
        try:
            os.fsync(descriptor)
        except OSError as error:  # the system reports a failed write only once
            self._error = error

    def _wait(self) -> None:
        if self._syncing is not None:
            self._syncing.join()
        if self._error is not None:
            raise self._error
