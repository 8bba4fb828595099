"""Reading byte ranges of a model's file.

Nothing is mapped: the bytes then never stay resident, and a file that shrinks gives an error instead of a signal.
"""

import os
import stat
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BlockType, Bytes
from woodstar.formats.checkpoint import Place, Tensor
from woodstar.formats.huge_pages import HUGE_PAGE

MAX_TENSOR_VALUES = 1 << 48


class SourceFile:
    """A file as it was when first seen. Each read opens it anew, so there is nothing to close or to lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._absolute = path.absolute()
            status = self._absolute.stat()
        except OSError as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise WoodstarError(f"{path} is not an ordinary file, so it cannot hold a model. Check the path.")
        self.size = status.st_size
        self._identity = _identity(status)

    def require_size(self, size: int) -> None:
        if self.size < size:
            raise WoodstarError(f"{self.path} is cut short: {self.size:,} of {size:,} bytes. Download it again.")

    def read(self, offset: int, size: int) -> Bytes:
        self.require_size(offset + size)
        data = np.empty(size, np.uint8)
        try:
            with self._absolute.open("rb") as file:
                file.seek(offset)
                received = file.readinto(data.data)
                identity = _identity(os.fstat(file.fileno()))
        except OSError as error:
            raise unreadable(self.path, error) from None
        if received != size or identity != self._identity:
            raise WoodstarError(f"{self.path} changed while it was being read. Try again once it is fully written.")
        return data

    def start(self, size: int) -> bytes:
        """Fewer bytes, if the file is shorter."""
        return self.read(0, min(self.size, size)).tobytes()

    def whole(self, most: int) -> bytes:
        require_at_most(self.path, self.size, most, "bytes")
        return self.start(self.size)

    def pieces(self, offset: int, size: int) -> Iterator[Bytes]:
        """A range, a huge page at a time, which is a whole number of the checksum's pieces."""
        for start in range(offset, offset + size, HUGE_PAGE):
            yield self.read(start, min(HUGE_PAGE, offset + size - start))

    def tensor(self, offset: int, shape: tuple[int, ...], block_type: BlockType) -> Tensor:
        """The tensor whose rows lie one after another from this offset."""
        require_possible_shape(self.path, shape)

        def read_rows(start: int, stop: int) -> Bytes:
            if not 0 <= start <= stop <= tensor.rows:
                raise IndexError(f"rows {start} to {stop} of {tensor.rows}")
            data = self.read(offset + start * tensor.row_bytes, (stop - start) * tensor.row_bytes)
            return data.reshape(stop - start, tensor.row_bytes)

        tensor = Tensor(shape, block_type, read_rows, Place(self._absolute, offset))
        return tensor


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def require_tensors_fit(file: SourceFile, extents: list[tuple[int, int, str]]) -> None:
    """Check that tensors, each an offset, a size and a name, lie within the file and apart from each other."""
    end, last = 0, ""
    for offset, size, name in sorted(extents):
        if size and offset < end:
            raise damaged(file.path, f"the tensors {last!r:.80} and {name!r:.80} overlap")
        if offset + size > end:
            end, last = offset + size, name
    file.require_size(end)


def require_at_most(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise WoodstarError(
            f"{path} has {count:,} {what}, and the limit is {most:,}. Check that it is the right file, and not damaged."
        )


def require_possible_shape(path: Path, shape: tuple[int, ...]) -> None:
    """A file's size bounds its tensors, but not the other axes of one that has an empty axis."""
    require_at_most(path, prod(filter(None, shape)), MAX_TENSOR_VALUES, "values in one tensor")


def unreadable(path: Path, error: OSError) -> WoodstarError:
    return WoodstarError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def damaged(path: Path, problem: str) -> WoodstarError:
    return WoodstarError(f"{path} is damaged: {problem}. Download or convert it again.")


def foreign(file: SourceFile, kind: str) -> WoodstarError:
    start = file.start(24)
    if start.startswith(b"version https://git-lfs"):
        return WoodstarError(f"{file.path} is a Git LFS pointer, not the {kind} file itself. Run `git lfs pull`.")
    found = f"starts with {start[:16]!r}" if start else "is empty"
    return WoodstarError(f"{file.path} is not a {kind} file: it {found}. Check the path, or download it again.")
