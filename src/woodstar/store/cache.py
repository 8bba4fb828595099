"""The cache of what is prepared from a model: plans, packed weights and vocabulary images.

    entry = cache.Entry("weights", source, {"quant": quant})
    try:
        path = entry.create(size, pieces)
    except cache.Unavailable:
        ...  # work in memory

Entries are never changed, only renamed into place and unlinked, so a process that has mapped one keeps it.
"""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.huge_pages import in_huge_pages
from woodstar.formats.synced_file import SyncedFile
from woodstar.progress import note
from woodstar.runtime import _native
from woodstar.store import cache_folder, places
from woodstar.store.cache_folder import Contents, Record, Stored
from woodstar.store.fingerprints import PACKAGE, build_hash, file_identity
from woodstar.store.sizes import parse_size, show_size
from woodstar.store.source import Source
from woodstar.store.space import free_disk

DEFAULT_LIMIT = "50GB"
SPARE_DISK = 500_000_000  # a large entry must leave this much for other programs
SLOW_SIZE = 10_000_000  # from here on, waiting for another writer is long enough to explain

_BACKDATED_SECONDS = 10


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
        """The entry's file, if it is there and undamaged. This counts as a use."""
        stored = self._stored()
        if stored is None:
            return None
        if not stored.is_intact():
            # A writer that replaces an entry holds the lock between its record and its file.
            if self._remove(stored, unless=Stored.is_intact):
                note(f"The cache's file {stored.path} is damaged, so it will be made again.")
            return None
        stored.touch()
        return stored.path

    def read(self) -> bytes | None:
        with suppress(OSError):  # another process has just evicted it
            if path := self.find():
                return path.read_bytes()
        return None

    def create(self, size: int, pieces: Iterable[bytes | Bytes], *, replace: bool = False) -> Path:
        """Make the entry's file of `size` bytes, or wait for another process that is making it. Raises Unavailable.

        `pieces` are asked for only once the disk space is taken. Without `replace`, an entry that is there stays.
        """
        if self._folder is None:
            raise Unavailable("there is no home folder, and WOODSTAR_CACHE is not set")
        while replace or (path := self.find()) is None:
            with _as_unavailable(self._folder):
                part = self._claim(self._folder, size, replace)
            if part is not None:
                return self._fill(self._folder, part, pieces)
        return path

    def save(self, data: bytes, *, replace: bool = False) -> Path:
        """`create`, for bytes that are at hand."""
        return self.create(len(data), [data], replace=replace)

    def discard(self) -> None:
        """Remove an entry that its reader has no use for, if the cache can be written."""
        if stored := self._stored():
            self._remove(stored)

    def _stored(self) -> Stored | None:
        return cache_folder.read_entry(self._folder, self._key) if self._folder else None

    def _remove(self, stored: Stored, unless: Callable[[Stored], bool] = lambda now: False) -> bool:
        """False also if another process has removed or replaced it meanwhile."""
        with suppress(OSError), cache_folder.locked(stored.path.parent):
            if (now := self._stored()) and now.record == stored.record and not unless(now):
                stored.remove()
                return True
        return False

    def _claim(self, folder: Path, size: int, replace: bool) -> SyncedFile | None:
        """A locked file to write the entry in; or None, once whoever got there first has finished or died."""
        folder.mkdir(parents=True, exist_ok=True)
        with cache_folder.locked(folder):
            if not replace and (stored := self._stored()) and stored.is_intact():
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

    def _fill(self, folder: Path, part: SyncedFile, pieces: Iterable[bytes | Bytes]) -> Path:
        try:
            checksum = 0
            for page in in_huge_pages(pieces):
                checksum = _native.checksum(checksum, page)
                with _as_unavailable(folder):
                    part.write(page.data)
            if self._identify_files() != self._files:
                raise WoodstarError(f"{self._source.path} changed while it was being read. Try again.")
            with _as_unavailable(folder):
                part.truncate()
                # A time in the past, since a write within the same tick of the clock would otherwise leave no trace.
                with suppress(PermissionError):  # some disks have one owner for all files
                    os.utime(part.fileno(), (time.time() - _BACKDATED_SECONDS,) * 2)
                part.sync()  # or a power cut could leave the right name and size over zeros
                return cache_folder.publish(folder, self._key, Path(part.name), self._record(part, checksum))
        finally:
            with suppress(OSError):
                Path(part.name).unlink()
            with suppress(OSError):
                fcntl.flock(part, fcntl.LOCK_UN)  # a child forked meanwhile would otherwise hold it on
                part.close()

    def _record(self, part: SyncedFile, checksum: int) -> Record:
        status = os.fstat(part.fileno())
        return Record(
            kind=self._kind,
            model=self._source.name,
            options=self._options,
            size=status.st_size,
            files=self._files,
            package=str(PACKAGE),
            build=build_hash(),
            checksum=checksum,
            mtime_ns=status.st_mtime_ns,
        )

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
        raise Unavailable(f"{folder} can't be written ({error.strerror})") from error
