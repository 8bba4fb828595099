"""The files in the cache's folder. Others may keep files there too, so only these names are ever touched:

KEY.woodstar          an entry's bytes
KEY.woodstar.json     its Record, after a checksum of that; the file's mtime is the entry's last use
KEY.woodstar.RANDOM   an entry being written; its writer holds a lock on it, which ends with the writer
woodstar.lock         held briefly by whoever adds or removes files; readers take no lock
"""

import fcntl
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from woodstar.formats.huge_pages import HUGE_PAGE
from woodstar.formats.synced_file import SyncedFile
from woodstar.runtime import _native
from woodstar.store.fingerprints import PACKAGE, build_hash, file_identity

KEY_DIGITS = 32
ALWAYS_CHECKED_BYTES = 4 << 20  # which take about a millisecond
STALE_GRACE_SECONDS = 60  # a process that found an entry just before it went stale may not have opened it yet

_OURS = re.compile(rf"(?P<key>[0-9a-f]{{{KEY_DIGITS}}})\.woodstar(?:\.json|(?P<part>\.[0-9a-f]{{16}}))?")


@dataclass(frozen=True)
class Record:
    """What an entry is, and what it was made from: `files` with their identities, by the build in `package`.

    `checksum` is of all its bytes, and `mtime_ns` is its file's while nothing has written to that.
    """

    kind: str
    model: str
    options: dict[str, object]
    size: int
    files: dict[str, list[int]]
    package: str
    build: str
    checksum: int
    mtime_ns: int


@dataclass(frozen=True)
class Stored:
    path: Path
    record: Record
    last_used: float

    def is_intact(self) -> bool:
        """A large entry is read only if something has written to it, so a warm start does not grow with the model."""
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                is_untouched = status.st_mtime_ns == self.record.mtime_ns
                if is_untouched and status.st_size > ALWAYS_CHECKED_BYTES:
                    return True
                checksum = 0
                while piece := file.read(HUGE_PAGE):
                    checksum = _native.checksum(checksum, np.frombuffer(piece, np.uint8))
                if checksum == self.record.checksum and not is_untouched:
                    with suppress(OSError):  # a read-only cache is checked each time
                        os.utime(file.fileno(), ns=(status.st_atime_ns, self.record.mtime_ns))
                return checksum == self.record.checksum
        except OSError:
            return False

    def is_stale(self) -> bool:
        """Whether it can never hit again. Another installation's entries can, for as long as it exists."""
        package = Path(self.record.package)
        build_is_gone = self.record.build != build_hash() if package == PACKAGE else not os.access(package, os.F_OK)
        return build_is_gone or any(file_identity(Path(file)) != was for file, was in self.record.files.items())

    def touch(self) -> None:
        with suppress(OSError):  # a read-only cache still serves
            os.utime(_record_path(self.path))

    def remove(self) -> None:
        _delete(self.path)
        _delete(_record_path(self.path))


@dataclass(frozen=True)
class Contents:
    """`parts` are the files of living writers."""

    entries: list[Stored]
    parts: list[Path]


def read_entry(folder: Path, key: str) -> Stored | None:
    """None if the entry is missing, has a damaged record or another size, or is not ours to read."""
    path = folder / f"{key}.woodstar"
    try:
        with _record_path(path).open("rb", buffering=0) as file:
            checksum, fields = json.load(file)
            stored = Stored(path, Record(**fields), os.fstat(file.fileno()).st_mtime)
        is_whole = checksum == _checksum_of(fields) and path.stat().st_size == stored.record.size
        return stored if is_whole and os.access(path, os.R_OK) else None
    except (OSError, ValueError, TypeError, RecursionError):
        return None


def list_entries(folder: Path) -> list[Stored]:
    keys = sorted({match["key"] for match in _our_files(folder)})
    return [entry for key in keys if (entry := read_entry(folder, key))]


def remove_entries(folder: Path, unwanted: Callable[[Stored], bool]) -> list[Stored]:
    """Remove some entries, and all leftovers. Returns those entries."""
    if not _our_files(folder):
        return []
    with locked(folder):
        entries = [entry for entry in sweep(folder).entries if unwanted(entry)]
        for entry in entries:
            entry.remove()
    return entries


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if (lock := folder / "woodstar.lock").is_dir():
        shutil.rmtree(lock, ignore_errors=True)
    with lock.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a child forked meanwhile would otherwise hold it on


def sweep(folder: Path) -> Contents:
    """With the lock: remove damaged entries and what killed writers left."""
    contents = Contents(list_entries(folder), [])
    whole = {entry.path.stem for entry in contents.entries}
    for match in _our_files(folder):
        if match["part"] and _is_being_written(folder / match[0]):
            contents.parts.append(folder / match[0])
        elif match["part"] or match["key"] not in whole:
            _delete(folder / match[0])
    return contents


def drop_stale(entries: list[Stored]) -> list[Stored]:
    """With the lock: remove the entries that can never hit again. Returns the rest, in the order to evict them."""
    kept = []
    for entry in entries:
        stale = entry.is_stale()
        if stale and time.time() - entry.last_used > STALE_GRACE_SECONDS:
            entry.remove()
        else:
            kept.append((not stale, entry.last_used, entry))
    return [entry for *_, entry in sorted(kept, key=lambda row: row[:2])]


def new_part(folder: Path, key: str, size: int) -> SyncedFile:
    """With the lock: a file of `size` bytes, which is safe from `sweep` until it is closed."""
    path = folder / f"{key}.woodstar.{os.urandom(8).hex()}"
    part = SyncedFile(path, "x+b")
    try:
        fcntl.flock(part, fcntl.LOCK_EX)
        if size:
            os.posix_fallocate(part.fileno(), 0, size)
    except BaseException:
        part.close()
        path.unlink()
        raise
    return part


def publish(folder: Path, key: str, part: Path, record: Record) -> Path:
    """The rename comes last: until then, readers see no entry."""
    path = folder / f"{key}.woodstar"
    with locked(folder):
        fields = asdict(record)
        _record_path(path).write_text(json.dumps([_checksum_of(fields), fields]))
        part.replace(path)
    return path


def _checksum_of(fields: object) -> int:
    return zlib.crc32(json.dumps(fields).encode())


def _delete(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except IsADirectoryError:
        shutil.rmtree(path)


def _our_files(folder: Path) -> list[re.Match[str]]:
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [match for name in names if (match := _OURS.fullmatch(name))]


def _record_path(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.json")


def _is_being_written(part: Path) -> bool:
    try:
        with part.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, IsADirectoryError):  # its writer just gave up, or it is no part
        pass
    return False
