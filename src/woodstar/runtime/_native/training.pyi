"""The trainer's inner loops. One thread at a time may use an object. Failures raise WoodstarError."""

from woodstar.runtime._native.vocab import Image

def is_utf8(text: bytes) -> bool: ...

class Totals:
    """Over every occurrence of every word; native/vocab/train_words.h says what each counts."""

    words: int
    bytes: int
    tokens: int
    whole_words: int
    covered_bytes: int
    base_tokens: int
    changed_bytes: int

class Words:
    """The distinct words of a corpus, with their counts."""

    def __len__(self) -> int: ...
    def add(self, splitter: Image, text: bytes, times: int = 1) -> None:
        """Count the words that the image's stages cut the text into. Added tokens are left out."""

    def characters(self) -> list[tuple[int, bool, int]]:
        """Each code point, whether it is after a word's first, and how often it is there."""

    def measure(self, image: Image, base: Image | None) -> Totals: ...

class Merger:
    def __init__(self, words: Words, seed: Image, size: int, min_count: int) -> None:
        """Starts from the words as `seed` encodes them. Merges take the ids after its own, up to `size` - 1."""

    def best(self) -> tuple[int, int] | None:
        """The most frequent pair, and of equals the lower ids. `merge` or `pass_over` answers it."""

    def merge(self) -> None: ...
    def pass_over(self) -> None: ...
