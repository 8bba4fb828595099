"""The files in the cache's folder. Others may keep files there too, so only these names are ever touched:

KEY.woodstar          an entry's bytes
KEY.woodstar.json     its Record; the file's mtime is the entry's last use
KEY.woodstar.RANDOM   an entry being written; its writer holds a lock on it, which ends with the writer
woodstar.lock         held briefly by whoever adds or removes files; readers take no lock
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from woodstar.formats.synced_file import SyncedFile
from woodstar.store.fingerprints import PACKAGE, build_hash, file_identity

KEY_DIGITS = 32
STALE_GRACE_SECONDS = 60  # a process that found an entry just before it went stale may not have opened it yet

_OURS = re.compile(rf"(?P<key>[0-9a-f]{{{KEY_DIGITS}}})\.woodstar(?:\.json|(?P<part>\.[0-9a-f]{{16}}))?")


@dataclass(frozen=True)
class Record:
    """What an entry is, and what it was made from: `files` with their identities, by the build in `package`."""

    kind: str
    model: str
    options: dict[str, object]
    size: int
    files: dict[str, list[int]]
    package: str
    build: str


@dataclass(frozen=True)
class Stored:
    path: Path
    record: Record
    last_used: float

    def is_stale(self) -> bool:
        """Whether it can never hit again. Another installation's entries can, for as long as it exists."""
        package = Path(self.record.package)
        build_is_gone = self.record.build != build_hash() if package == PACKAGE else not os.access(package, os.F_OK)
        return build_is_gone or any(file_identity(Path(file)) != was for file, was in self.record.files.items())

    def touch(self) -> None:
        with suppress(OSError):  # a read-only cache still serves
            os.utime(_record_path(self.path))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        _record_path(self.path).unlink(missing_ok=True)


@dataclass(frozen=True)
class Contents:
    """`parts` are the files of living writers."""

    entries: list[Stored]
    parts: list[Path]


def read_entry(folder: Path, key: str) -> Stored | None:
    """None if the entry is missing, damaged or not ours to read."""
    path = folder / f"{key}.woodstar"
    try:
        with _record_path(path).open("rb", buffering=0) as file:
            stored = Stored(path, Record(**json.load(file)), os.fstat(file.fileno()).st_mtime)
        return stored if path.stat().st_size == stored.record.size and os.access(path, os.R_OK) else None
    except (OSError, ValueError, TypeError):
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
    with (folder / "woodstar.lock").open("ab") as file:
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
            (folder / match[0]).unlink(missing_ok=True)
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
        _record_path(path).write_text(json.dumps(asdict(record)))
        part.replace(path)
    return path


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
    except FileNotFoundError:  # its writer just gave up
        pass
    return False
