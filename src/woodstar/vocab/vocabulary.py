"""A vocabulary image, opened."""

import operator
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.vocab.spelling import token_key, token_spelling, utf8

if TYPE_CHECKING:
    from woodstar.store import Source


class Vocab:
    """Turns text into token ids and back. It never changes, so threads may share it. Make one with `Vocab.load`."""

    def __init__(self, image: NDArray[np.uint8]) -> None:
        self._bytes = image
        self._image = _native.vocab.Image(image)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Vocab":
        """Open a saved vocabulary, a tokenizer.json, a tokenizer.model, or the vocabulary of a model."""
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's fails without a home folder)
        if _is_image(path):
            return _mapped(path)

        from woodstar.store import resolve

        return load_vocab(resolve(source, weights=False))

    def __len__(self) -> int:
        return self._image.token_count

    def __repr__(self) -> str:
        return f"<Vocab of {len(self):,} tokens>"

    def encode(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """The ids of `text`.

        `add_special` adds the tokens that the model expects around a text, such as its start token.
        With `parse_special`, a control token that is spelled out in the text becomes that token.
        """
        ids: list[int] = self.encode_array(text, add_special=add_special, parse_special=parse_special).tolist()
        return ids

    def encode_array(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> NDArray[np.int32]:
        """As `encode`, without a list in between."""
        ids = self._image.encode(utf8(text, "The text"), bool(parse_special), ())
        if not add_special:
            return ids
        return np.concatenate([np.array(self._image.prefix, np.int32), ids, np.array(self._image.suffix, np.int32)])

    def decode(self, ids: Iterable[int] | NDArray[np.integer], *, skip_special: bool = False) -> str:
        """The text of `ids`. Bytes that are not UTF-8 become U+FFFD."""
        if not isinstance(ids, Iterable):
            raise WoodstarError(f"decode takes a list of token ids, not {type(ids).__name__}.")
        return self._image.decode(np.fromiter(map(self._checked, ids), np.int32), bool(skip_special))

    def token_to_id(self, token: str) -> int | None:
        """The id of a token as the vocabulary spells it ('Ġthe', '▁the'), or None."""
        utf8(token, "A token")
        id = self._image.find(*token_key(token, self._image.byte_level))
        return None if id < 0 else id

    def id_to_token(self, id: int) -> str:
        """The token as the vocabulary spells it."""
        return token_spelling(*self._image.key(self._checked(id)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the image, which `load` opens without parsing."""
        from woodstar.formats.whole_file import write_whole

        try:
            write_whole(Path(path), self._bytes.data)
        except OSError as error:
            raise WoodstarError(f"Cannot write {path}: {error.strerror}.") from None

    def _checked(self, id: int | np.integer) -> int:
        try:
            number = operator.index(id)
        except TypeError:
            raise WoodstarError(f"A token id must be an integer, not {type(id).__name__}.") from None
        if not 0 <= number < len(self):
            raise WoodstarError(f"Token id {number} is out of range: this vocabulary has ids 0 to {len(self) - 1}.")
        return number


def _is_image(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_native.vocab.MAGIC)) == _native.vocab.MAGIC
    except OSError as error:
        raise WoodstarError(f"Cannot read {path}: {error.strerror}.") from None


def _mapped(path: Path) -> Vocab:
    try:
        return Vocab(np.memmap(path, np.uint8, "r"))
    except OSError as error:
        raise WoodstarError(f"Cannot map {path}: {error.strerror}.") from None
    except WoodstarError as error:
        raise WoodstarError(f"{path}: {error}") from None


def load_vocab(source: "Source") -> Vocab:
    """A saved image as it is, and any other source from the cache, where its image is left when first built."""
    if _is_image(source.path):
        return _mapped(source.path)

    from woodstar.store import cache

    entry = cache.Entry("vocabulary", source)
    if cached := entry.find():
        with suppress(WoodstarError):
            return _mapped(cached)
        entry.discard()

    from woodstar.vocab.importers import build_image

    image = build_image(source.path)
    with suppress(cache.Unavailable):
        entry.save(image)
    return Vocab(np.frombuffer(image, np.uint8))


def encode_prompt(
    vocab: Vocab, text: str | Sequence[str], *, parse_special: bool = True, add_start: bool = True
) -> NDArray[np.int32]:
    """The ids of a text to continue. `add_start` adds the model's start token unless the text begins with it.

    The text may come in parts, which are joined. A control token at the start of a later part stays text.
    """
    parts = [utf8(part, "The prompt") for part in ([text] if isinstance(text, str) else text)]
    literals = list(accumulate(map(len, parts[:-1])))
    ids = vocab._image.encode(b"".join(parts), bool(parse_special), literals)
    start = vocab._image.prefix if add_start else []
    return ids if ids[: len(start)].tolist() == start else np.insert(ids, 0, start)


def end_tokens(vocab: Vocab) -> list[int]:
    """The ids that end a text or a turn: those that the tokenizer's files name, and well-known control tokens."""
    return vocab._image.ends


def control_tokens(vocab: Vocab) -> list[str]:
    """The special tokens, as they would be typed."""
    return [vocab.id_to_token(id) for id in vocab._image.special_ids()]
