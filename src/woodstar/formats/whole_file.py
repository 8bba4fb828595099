"""The one way to write a file: a reader sees the old one or the new one, whole, even after a power cut.

The bytes wait in FILE.incomplete, which its writer keeps locked. With one name, writers of a file take turns, and the
next takes over what a killed one left. `ws_write_whole` does the same in C.
"""

import fcntl
import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.synced_file import SyncedFile
from woodstar.progress import note

_NAME_BYTES = 255


def write_whole(path: Path, data: bytes | memoryview, *, staging: Path | None = None, disposable: bool = False) -> None:
    with writing_whole(path, staging=staging, disposable=disposable) as file:
        file.write(data)


@contextmanager
def writing_whole(path: Path, *, staging: Path | None = None, disposable: bool = False) -> Iterator[SyncedFile]:
    """A link stays, and its target is replaced. An OSError, also one from the block, becomes a WoodstarError.

    The bytes wait in the folder `staging`, or else beside the file. A `disposable` file is one of our own that its
    reader checks and can do without: it is not synced, and a link in its place is not followed.
    """
    with _reporting(path):
        target = path if disposable else _target(path)
        with _emptied_part(_beside(staging / target.name if staging else target, ".incomplete"), path) as file:
            with suppress(OSError):  # there is no old file, or the disk has no permissions
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777 | 0o600)
            yield file
            file.flush()
            if not disposable:
                file.sync()
            Path(file.name).replace(target)


def require_writable(path: Path, *, inputs: Iterable[Path] = ()) -> None:
    """For before long work. It also frees the disk space that a killed writer of this file took."""
    with _reporting(path):
        target = _target(path)
        require_not_among(path, inputs)
        with _emptied_part(_beside(target, ".incomplete"), path):
            pass


def require_not_among(output: Path, inputs: Iterable[Path]) -> None:
    """Under any name. The input `-` is standard input, which may come from a file."""
    files = (Path("/dev/stdin") if file == Path("-") else file for file in inputs)
    with _reporting(output):
        if output.exists() and any(file.exists() and output.samefile(file) for file in files):
            raise WoodstarError(f"{output} is also an input, so it is left as it is. Choose another name.")


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """An empty folder on the output's disk, which goes when the block ends. Errors are as for `writing_whole`."""

    def open_folder() -> int:
        folder.mkdir(0o700, exist_ok=True)
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    with _reporting(output):
        folder = _beside(_target(output), ".scratch.incomplete")
        with _locked(folder, open_folder, output):
            try:
                shutil.rmtree(folder / "files", ignore_errors=True)
                (folder / "files").mkdir()
                yield folder / "files"
            finally:
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked_part(part: Path, shown_as: object) -> Iterator[SyncedFile]:
    """The file, with whatever an earlier writer left in it, once no other has it."""
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    with (
        _locked(part, lambda: os.open(part, flags, 0o666), shown_as) as descriptor,
        SyncedFile(part, "r+b", opener=lambda *_: os.dup(descriptor)) as file,
    ):
        yield file


@contextmanager
def _emptied_part(part: Path, shown_as: object) -> Iterator[SyncedFile]:
    with locked_part(part, shown_as) as file:
        try:
            file.truncate(0)
            yield file
        finally:
            if _is_named(file.fileno(), part):  # after a rename, the name may already be the next writer's
                part.unlink()


@contextmanager
def _locked(path: Path, open_path: Callable[[], int], shown_as: object) -> Iterator[int]:
    """The writer before may rename or remove the path while this one waits, so the lock is then taken afresh."""
    while True:
        descriptor = open_path()
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note(f"Waiting for another process that is writing {shown_as}.")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise OSError(error.errno, f"its file system cannot lock files ({error.strerror})") from None
            if _is_named(descriptor, path):
                yield descriptor
                return
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile would otherwise hold it on
            os.close(descriptor)


def _is_named(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _target(path: Path) -> Path:
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise WoodstarError(f"Cannot write {path}: it is a folder, a pipe or a device. Name an ordinary file.")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise WoodstarError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    return target


def _beside(path: Path, ending: str) -> Path:
    name = os.fsencode(path.name)
    return path.with_name(f"{path.name if len(name + ending.encode()) <= _NAME_BYTES else zlib.crc32(name)}{ending}")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WoodstarError(f"Cannot write {path}: {error.strerror or error}.") from None
