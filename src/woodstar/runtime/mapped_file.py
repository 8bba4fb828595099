"""Maps a file so that, if it shrinks meanwhile, the process ends with a message that names it."""

import mmap
import os
import weakref
from typing import BinaryIO

import numpy as np

from woodstar.runtime import _native


def map_file(file: BinaryIO, size: int = 0) -> mmap.mmap:
    """Its first `size` bytes, or all, for reading. Do not close the result, which is watched until it is collected."""
    mapping = mmap.mmap(file.fileno(), size, mmap.MAP_SHARED, mmap.PROT_READ)
    address = _native.remember_mapping(os.fsencode(file.name), np.frombuffer(mapping, np.uint8))
    weakref.finalize(mapping, _native.forget_mapping, address).atexit = False
    return mapping
