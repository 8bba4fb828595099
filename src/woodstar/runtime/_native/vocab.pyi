"""The C encoder and decoder, over a vocabulary image. Failures raise WoodstarError."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

MAGIC: Final[bytes]
VERSION: Final[int]

def hash_bytes(data: bytes) -> int:
    """The image's 64-bit hash: its checksum, and the hash of a token's key."""

class Image:
    def __init__(self, image: NDArray[np.uint8]) -> None:
        """`image` is checked, used in place and kept alive."""

    @property
    def token_count(self) -> int: ...
    @property
    def byte_level(self) -> bool: ...
    @property
    def prefix(self) -> list[int]: ...
    @property
    def suffix(self) -> list[int]: ...
    @property
    def ends(self) -> list[int]: ...
    def special_ids(self) -> list[int]: ...
    def find(self, key: bytes, verbatim: bool) -> int:
        """The token's id, or -1."""

    def key(self, id: int) -> tuple[bytes, bool]:
        """The token's key, and whether that is its spelling verbatim."""

    def encode(self, text: bytes, parse_special: bool, literals: Sequence[int]) -> NDArray[np.int32]:
        """A special token that covers one of the ascending byte offsets in `literals` stays text."""

    def decode(self, ids: NDArray[np.int32], skip_special: bool) -> str: ...

class Stream:
    def __init__(self, image: Image, stops: Sequence[bytes], continuation: bool, skip_special: bool) -> None: ...
    def push(self, id: int) -> str: ...
    def finish(self) -> str: ...
    @property
    def stopped(self) -> bool: ...
