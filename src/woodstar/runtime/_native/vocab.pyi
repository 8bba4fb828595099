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
    @property
    def roles(self) -> list[int]:
        """The ids of padding, unknown text, the start and the end; -1 for none."""

    def control_ids(self) -> list[int]: ...
    def in_model(self, id: int) -> bool: ...
    def find(self, key: bytes, verbatim: bool) -> int:
        """The token's id, or -1."""

    def key(self, id: int) -> tuple[bytes, bool]:
        """The token's key, and whether that is its spelling verbatim."""

    def text(self, id: int) -> bytes: ...
    def encode_list(self, text: str, add_special: bool, parse_special: bool) -> list[int]: ...
    def encode_array(self, text: str, add_special: bool, parse_special: bool) -> NDArray[np.int32]: ...
    def encode_prompt(self, text: bytes, parse_special: bool, literals: Sequence[int]) -> NDArray[np.int32]:
        """A special token that covers one of the ascending byte offsets in `literals` stays text."""

    def encode_batch(
        self, texts: list[bytes], add_special: bool, parse_special: bool, offsets: bool, max_length: int, threads: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
        """All ids in a row; a start and an end for each, in characters, if asked; and how many each text has."""

    def encode_within(self, text: bytes, parse_special: bool, scratch_size: int) -> NDArray[np.int32]:
        """As a C program would: with this much scratch, and no memo."""

    def pieces(self, text: bytes, parse_special: bool, stages: int) -> list[bytes | int]:
        """What comes out of the first stages: pieces of text, and the ids of added tokens."""

    def encode_word(self, word: bytes) -> tuple[list[int], list[list[int]]]:
        """The model's ids for a word, and BPE's merges in it: left id, right id, merged id and rank."""

    def whole_tokens(self) -> list[int]:
        """The tokens that BPE gives for their own keys."""

    def stems(self, size: int) -> bytes:
        """The STEM section, in this many bytes."""

    def decode(self, ids: NDArray[np.int32], skip_special: bool) -> str: ...

class Stream:
    def __init__(self, image: Image, stops: Sequence[bytes], continuation: bool, skip_special: bool) -> None: ...
    def push(self, id: int) -> str: ...
    def finish(self) -> str: ...
    @property
    def stopped(self) -> bool: ...
