"""Replacing a vocabulary while threads use it."""

import os

from woodstar.vocab.vocabulary import Vocab, file_path, read_image


class VocabSlot:
    """Holds the vocabulary that is in use. Reading `current` takes no lock, and a swap never delays it.

    A vocabulary lives for as long as anyone has it, so take `current` once for all the calls that belong together.
    """

    def __init__(self, source: Vocab | str | os.PathLike[str]) -> None:
        self._current = _loaded(source)

    @property
    def current(self) -> Vocab:
        return self._current

    def swap(self, source: Vocab | str | os.PathLike[str]) -> None:
        """Load and check the new vocabulary, and only then make it current. After an error the old one still is."""
        self._current = _loaded(source)


def _loaded(source: Vocab | str | os.PathLike[str]) -> Vocab:
    if isinstance(source, Vocab):
        return source
    # The next version may be copied over the same file, which would change a mapping under its readers.
    return read_image(file_path(source), mapped=False) or Vocab.load(source)
