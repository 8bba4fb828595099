"""What a server's processes tell each other."""

import fcntl
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Noticeboard:
    """A JSON object in a file without a name, for one thread in each forked process. A lock ends with its holder."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this does)
        weakref.finalize(self, self._file.close)

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        descriptor = self._file.fileno()
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        try:
            try:
                notices = json.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
            except ValueError:  # it is new, or its writer was killed
                notices = {}
            yield notices
            os.ftruncate(descriptor, os.pwrite(descriptor, json.dumps(notices).encode(), 0))
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN)
