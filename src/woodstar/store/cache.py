"""The cache of what is prepared from a model: plans, packed weights and vocabulary images.

    entry = cache.Entry("weights", source, {"quant": quant})
    try:
        path = entry.find() or entry.create(size, write)
    except cache.Unavailable:
        ...  # work in memory

Entries are never changed, only renamed into place and unlinked, so a process that has mapped one keeps it.
"""

import errno
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from woodstar.errors import WoodstarError
from woodstar.formats.synced_file import SyncedFile
from woodstar.progress import note
from woodstar.store import cache_folder, places
from woodstar.store.cache_folder import Contents, Record
from woodstar.store.fingerprints import PACKAGE, build_hash, file_identity
from woodstar.store.sizes import parse_size, show_size
from woodstar.store.source import Source
from woodstar.store.space import free_disk

DEFAULT_LIMIT = "50GB"
SPARE_DISK = 500_000_000  # a large entry must leave this much for other programs
SLOW_SIZE = 10_000_000  # from here on, waiting for another writer is long enough to explain

_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class Unavailable(WoodstarError):
    """The cache can't take an entry. The message says why, as a clause such as "/x has 2 MB free"."""


def size_limit() -> int:
    return parse_size(os.environ.get("WOODSTAR_CACHE_SIZE") or DEFAULT_LIMIT, "WOODSTAR_CACHE_SIZE")


class Entry:
    """One file prepared from `source`. `options` are all else that its bytes depend on, as JSON values."""

    def __init__(self, kind: str, source: Source, options: Mapping[str, object] | None = None) -> None:
        self._kind, self._source, self._options = kind, source, dict(options or {})
        self._files = self._identify_files()
        # Folders stay out of the key, so that two routes to one model share an entry.
        files = [(Path(file).name, identity) for file, identity in self._files.items()]
        facts = json.dumps([build_hash(), kind, self._options, files], sort_keys=True)
        self._key = hashlib.sha256(facts.encode()).hexdigest()[: cache_folder.KEY_DIGITS]
        self._folder = places.cache_folder()

    def find(self) -> Path | None:
        """The entry's file, if it is there and whole. This counts as a use."""
        stored = self._folder and cache_folder.read_entry(self._folder, self._key)
        if not stored:
            return None
        stored.touch()
        return stored.path

    def create(self, size: int, write: Callable[[BinaryIO], object]) -> Path:
        """Make the entry's file, or wait for another process that is making it. Raises Unavailable.

        `write` gets a file of `size` zero bytes, open for reading and writing. Its disk space is already taken, so
        it is safe to map. What `write` adds beyond `size` is kept.
        """
        if self._folder is None:
            raise Unavailable("there is no home folder, and WOODSTAR_CACHE is not set")
        while (path := self.find()) is None:
            with _as_unavailable(self._folder):
                part = self._claim(self._folder, size)
            if part is not None:
                return self._fill(self._folder, part, write)
        return path

    def save(self, data: bytes) -> Path:
        """`create`, for bytes that are at hand."""
        return self.create(len(data), lambda file: file.write(data))

    def discard(self) -> None:
        """Remove an entry that its reader found to be damaged, if the cache can be written."""
        with suppress(OSError):
            if self._folder and (stored := cache_folder.read_entry(self._folder, self._key)):
                stored.remove()

    def _claim(self, folder: Path, size: int) -> SyncedFile | None:
        """A locked file to write the entry in; or None, once whoever got there first has finished or died."""
        folder.mkdir(parents=True, exist_ok=True)
        with cache_folder.locked(folder):
            if self.find():
                return None
            contents = cache_folder.sweep(folder)
            rival = next((part for part in contents.parts if part.name.startswith(self._key)), None)
            if rival is None:
                _make_room(folder, contents, size)
                return cache_folder.new_part(folder, self._key, size)
        with suppress(FileNotFoundError), rival.open("rb") as file:
            if size > SLOW_SIZE:
                note(f"Waiting for another process that is preparing {self._source.name}.")
            fcntl.flock(file, fcntl.LOCK_SH)
        return None

    def _fill(self, folder: Path, part: SyncedFile, write: Callable[[BinaryIO], object]) -> Path:
        try:
            with part:
                write(part)
                part.flush()
                if self._identify_files() != self._files:
                    raise WoodstarError(f"{self._source.path} changed while it was being read. Try again.")
                with _as_unavailable(folder):
                    part.sync()  # or a power cut could leave the right name and size over zeros
                    size = os.fstat(part.fileno()).st_size
                    record = Record(
                        self._kind, self._source.name, self._options, size, self._files, str(PACKAGE), build_hash()
                    )
                    path = cache_folder.publish(folder, self._key, Path(part.name), record)
                    fcntl.flock(part, fcntl.LOCK_UN)  # closing would not unlock it while `write` keeps a mapping
                    return path
        except OSError as error:
            if error.errno in _WRITE_FAULTS:
                raise _unavailable(folder, error) from error
            raise
        finally:
            with suppress(OSError):
                Path(part.name).unlink()

    def _identify_files(self) -> dict[str, list[int]]:
        return {str(file): file_identity(file) for file in self._source.files}


def _make_room(folder: Path, contents: Contents, size: int) -> None:
    """Evict until `size` more bytes fit the limit and the disk. Nothing useful goes unless that would be enough."""
    limit = size_limit()
    if size > limit:
        raise Unavailable(f"{show_size(size)} is over the cache's limit, WOODSTAR_CACHE_SIZE={show_size(limit)}")
    entries = cache_folder.drop_stale(contents.entries)
    held = sum(entry.record.size for entry in entries)
    unfinished = sum(part.stat().st_size for part in contents.parts)
    free = free_disk(folder)
    disk_lacking = size + min(size, SPARE_DISK) - free
    if disk_lacking > held:
        raise Unavailable(f"{folder} has {show_size(free)} free, too little to add {show_size(size)}")
    excess = max(disk_lacking, held + unfinished + size - limit)
    for entry in entries:
        if excess <= 0:
            break
        entry.remove()
        excess -= entry.record.size


@contextmanager
def _as_unavailable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unavailable(folder, error) from error


def _unavailable(folder: Path, error: OSError) -> Unavailable:
    return Unavailable(f"{folder} can't be written ({error.strerror})")
