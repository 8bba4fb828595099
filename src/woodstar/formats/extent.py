"""A tensor that lies in a model's file, and is used from there."""

import os
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.source_file import unreadable
from woodstar.runtime.mapped_file import map_file


@dataclass(frozen=True)
class Extent:
    """Little-endian, row-major values from `offset` on, at any alignment. `dtype` is a NumPy name."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def read(self) -> NDArray[Any]:
        """Mapped and read-only, so only the pages that are touched are read."""
        return self.bytes_in(map_whole(self.path)).view(self.dtype).reshape(self.shape)

    def bytes_in(self, file: Bytes) -> Bytes:
        self.require_within(file.size)
        return file[self.offset : self.offset + self.nbytes]

    def require_within(self, file_size: int) -> None:
        if (end := self.offset + self.nbytes) > file_size:
            raise WoodstarError(f"{self.path} is cut short: {file_size:,} of {end:,} bytes. Copy or export it again.")


def map_whole(path: Path) -> Bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:  # which mmap refuses
                return np.empty(0, np.uint8)
            return np.frombuffer(map_file(file), np.uint8)
    except OSError as error:
        raise unreadable(path, error) from None
