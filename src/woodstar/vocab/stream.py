"""Tokens to text as they are generated."""

from collections.abc import Sequence

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.vocab.spelling import utf8
from woodstar.vocab.vocabulary import Vocab, native_image


class TextStream(_native.vocab.Stream):
    """`push(id)` returns the text that is now safe to show: whole characters that cannot begin a stop string.

    Once a stop string is complete, `stopped` is true and nothing more comes out. `finish()` returns what was held
    back. Ids beyond the vocabulary have no text. One thread uses a stream at a time.

    A `continuation` keeps the space that SentencePiece puts before a first word; pass False for a chat answer.
    A skipped special token still stops the stream if its whole text is a stop string.
    """

    def __init__(
        self, vocab: Vocab, stop: Sequence[str] = (), *, continuation: bool = True, skip_special: bool = True
    ) -> None:
        stops = [utf8(text, "A stop string") for text in ([stop] if isinstance(stop, str) else stop)]
        if not all(stops):
            raise WoodstarError("A stop string is empty, and would stop before the first character. Leave it out.")
        super().__init__(native_image(vocab), stops, continuation, skip_special)
