"""The C library's reader of compressed vocabulary images."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

MAGIC: Final[bytes]

def unpack(frame: bytes) -> NDArray[np.uint8]:
    """Raises WoodstarError unless `frame` is one whole LZ4 frame."""
