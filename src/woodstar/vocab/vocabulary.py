"""A vocabulary image, opened."""

import operator
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.mapped_file import map_file
from woodstar.vocab import batch
from woodstar.vocab.container import MAX_IMAGE_BYTES, join_sections, packed_ids, read_sections
from woodstar.vocab.spelling import token_key, token_spelling, utf8

if TYPE_CHECKING:
    from woodstar.store import Source


@dataclass(frozen=True)
class SpecialIds:
    """The ids of padding, of unknown text, and of a text's start and end; None where the vocabulary has none."""

    pad: int | None
    unk: int | None
    bos: int | None
    eos: int | None


class _Roles(TypedDict, total=False):
    pad: int | None
    unk: int | None
    bos: int | None
    eos: int | None


class Vocab:
    """Turns text into token ids and back. It never changes, so threads may share it. Make one with `Vocab.load`."""

    def __init__(self, image: NDArray[np.uint8]) -> None:
        if not isinstance(image, np.ndarray):
            raise WoodstarError("Make a Vocab with Vocab.load(source) or Vocab.train(texts).")
        self._bytes = image
        self._image = _native.vocab.Image(image)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Vocab":
        """Open a saved vocabulary, a tokenizer.json, a tokenizer.model, a vocab.txt, a TSV file, or a model's own."""
        if vocab := read_image(file_path(source)):
            return vocab

        from woodstar.store import resolve

        return load_vocab(resolve(source, weights=False))

    @classmethod
    def train(
        cls,
        texts: Iterable[str | os.PathLike[str]],
        *,
        size: int = 30000,
        model: str = "bpe",
        language: str = "auto",
        split_punctuation: bool = True,
        special_tokens: Sequence[str] = (),
        min_frequency: int = 2,
        max_token_bytes: int = 4096,
        field: str | None = None,
        skip_invalid: bool = False,
        base: "Vocab | str | os.PathLike[str] | None" = None,
    ) -> "Vocab":
        """Learn a vocabulary of up to `size` tokens, or extend `base` to that size and keep its ids.

        A str is a text. A Path is a file of text or JSON Lines (whose `field` is read), perhaps gzipped.
        `model` is "bpe" or "wordpiece", and `language` is "auto", "zh", "en", "ja" or "ko".
        """
        from woodstar.vocab.training import Corpus, Settings, train

        settings = Settings(size, model, language, split_punctuation, special_tokens, min_frequency, max_token_bytes)
        corpus = Corpus(texts, field=field, skip_invalid=skip_invalid)
        return train(corpus, settings, base if base is None or isinstance(base, Vocab) else cls.load(base)).vocab

    def __len__(self) -> int:
        return self._image.token_count

    def __repr__(self) -> str:
        return f"<Vocab of {len(self):,} tokens>"

    def encode(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        """The ids of `text`.

        `add_special` adds the tokens that the model expects around a text, such as its start token.
        With `parse_special`, a control token that is spelled out in the text becomes that token.
        """
        try:
            return self._image.encode_list(text, bool(add_special), bool(parse_special))
        except TypeError:
            utf8(text, "The text")  # which names the fault
            raise

    def encode_array(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> NDArray[np.int32]:
        """As `encode`, without a list in between."""
        try:
            return self._image.encode_array(text, bool(add_special), bool(parse_special))
        except TypeError:
            utf8(text, "The text")
            raise

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        max_length: int | None = None,
        pad_to: int | None = None,
        pad_id: int | None = None,
        pad_side: Literal["left", "right"] = "right",
        add_special: bool = False,
        parse_special: bool = False,
        offsets: bool = False,
        threads: int | None = None,
    ) -> batch.Batch:
        """Encode on several threads, into padded arrays: `.ids`, `.mask`, `.lengths` and perhaps `.offsets`.

        `max_length` cuts a text short, but keeps the tokens of `add_special`. The width is `pad_to`, or else the
        longest text's. `pad_id` is by default the padding token, or else the end token, or else 0.
        """
        if pad_id is None:
            pad, _, _, end = self._image.roles
            pad_id = pad if pad >= 0 else max(end, 0)
        elif not isinstance(pad_id, int | np.integer) or not -(2**31) <= pad_id < 2**31:
            raise WoodstarError(f"pad_id must be an integer of 32 bits, not {pad_id!r:.80}.")
        return batch.encode_batch(
            self._image,
            texts,
            max_length=max_length,
            pad_to=pad_to,
            pad_id=pad_id,
            pad_side=pad_side,
            add_special=bool(add_special),
            parse_special=bool(parse_special),
            offsets=bool(offsets),
            threads=threads,
        )

    @property
    def special_ids(self) -> SpecialIds:
        return SpecialIds(*(None if id < 0 else id for id in self._image.roles))

    def with_special_ids(self, **ids: Unpack[_Roles]) -> "Vocab":
        """A copy with other ids, or None, for any of `pad`, `unk`, `bos` and `eos`.

        A new `bos` is all that `add_special` puts before a text, and a new `eos` all that it puts after one.
        """
        if strange := ids.keys() - _Roles.__annotations__.keys():
            raise WoodstarError(f"The special ids are pad, unk, bos and eos. There is no {min(strange)!r}.")
        given = {role: [] if id is None else [self._checked(id)] for role, id in cast(dict[str, Any], ids).items()}
        sections = {tag: bytes(data) for tag, data in read_sections(self._bytes).items()}
        roles = zip(_Roles.__annotations__, self._image.roles, strict=True)
        sections["ROLE"] = packed_ids(next(iter(given.get(role, [old])), -1) for role, old in roles)
        sections |= {tag: packed_ids(given[role]) for role, tag in (("bos", "PREF"), ("eos", "SUFF")) if role in given}
        return Vocab(np.frombuffer(join_sections(sections), np.uint8))

    def decode(self, ids: Iterable[int] | NDArray[np.integer], *, skip_special: bool = False) -> str:
        """The text of `ids`. Bytes that are not UTF-8 become U+FFFD."""
        if not isinstance(ids, Iterable):
            raise WoodstarError(f"decode takes a list of token ids, not {type(ids).__name__}.")
        return self._image.decode(self._checked_all(ids), bool(skip_special))

    def token_to_id(self, token: str) -> int | None:
        """The id of a token as the vocabulary spells it ('Ġthe', '▁the'), or None."""
        utf8(token, "A token")
        id = self._image.find(*token_key(token, self._image.byte_level))
        return None if id < 0 else id

    def id_to_token(self, id: int) -> str:
        """The token as the vocabulary spells it."""
        return token_spelling(*self._image.key(self._checked(id)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the image, which `load` opens without parsing, or what the ending names: .lz4, .json, .tsv or .h."""
        from woodstar.vocab.exporters import save

        save(self, file_path(path))

    def _checked_all(self, ids: Iterable[int] | NDArray[np.integer]) -> NDArray[np.int32]:
        """One by one only if there is a fault to name."""
        listed = ids if isinstance(ids, np.ndarray) else list(ids)
        with suppress(ValueError):
            array = np.asarray(listed)
            if array.ndim == 1 and array.dtype.kind in "iu" and array.min() >= 0 and array.max() < len(self):
                return array.astype(np.int32)
        return np.fromiter(map(self._checked, listed), np.int32)

    def _checked(self, id: int | np.integer) -> int:
        try:
            number = operator.index(id)
        except TypeError:
            raise WoodstarError(f"A token id must be an integer, not {type(id).__name__}.") from None
        if not 0 <= number < len(self):
            raise WoodstarError(f"Token id {number} is out of range: this vocabulary has ids 0 to {len(self) - 1}.")
        return number


def file_path(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise WoodstarError(f"A vocabulary's file is given by its path, not by {given!r:.80}.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib's fails without a home folder)


def read_image(path: Path, *, mapped: bool = True) -> Vocab | None:
    """The vocabulary in a saved image, compressed or not; None for anything else."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.peek(len(_native.vocab.MAGIC))
            if not start.startswith((_native.lz4.MAGIC, _native.vocab.MAGIC)):
                return None
            if (size := path.stat().st_size) > MAX_IMAGE_BYTES:
                raise WoodstarError(f"It has {size:,} bytes, and the limit for a vocabulary is {MAX_IMAGE_BYTES:,}.")
            if start.startswith(_native.lz4.MAGIC):
                return Vocab(_native.lz4.unpack(file.read()))
            return Vocab(np.frombuffer(map_file(file), np.uint8) if mapped else np.fromfile(file, np.uint8))
    except OSError as error:
        raise WoodstarError(f"Cannot read {path}: {error.strerror}.") from None
    except WoodstarError as error:
        raise WoodstarError(f"{path}: {error}") from None


def load_vocab(source: "Source") -> Vocab:
    """A saved image as it is, and any other source from the cache, where its image is left when first built."""
    if vocab := read_image(source.path):
        return vocab

    from woodstar.formats.bundle import Bundle, bundle_kind
    from woodstar.store import cache

    if bundle_kind(source.path) is not None:
        if (image := Bundle.open(source.path).sections.get("vocab")) is None:
            raise WoodstarError(f"{source.path} has no vocabulary.")
        return Vocab(image)
    entry = cache.Entry("vocabulary", source)
    if cached := entry.find():
        with suppress(WoodstarError):
            if vocab := read_image(cached):
                return vocab
        entry.discard()

    from woodstar.vocab.importers import build_image

    built = build_image(source.path)
    with suppress(cache.Unavailable):
        entry.save(built)
    return Vocab(np.frombuffer(built, np.uint8))


def encode_prompt(
    vocab: Vocab, text: str | Sequence[str], *, parse_special: bool = True, add_start: bool = True
) -> NDArray[np.int32]:
    """The ids of a text to continue. `add_start` adds the model's start token unless the text begins with it.

    The text may come in parts, which are joined. A control token at the start of a later part stays text.
    """
    parts = [utf8(part, "The prompt") for part in ([text] if isinstance(text, str) else text)]
    literals = list(accumulate(map(len, parts[:-1])))
    ids = vocab._image.encode_prompt(b"".join(parts), bool(parse_special), literals)
    start = vocab._image.prefix if add_start else []
    return ids if ids[: len(start)].tolist() == start else np.insert(ids, 0, start)


def end_tokens(vocab: Vocab) -> list[int]:
    """The ids that end a text or a turn: those that the tokenizer's files name, and well-known control tokens."""
    return vocab._image.ends


def surroundings(vocab: Vocab) -> tuple[list[int], list[int]]:
    """The ids that `add_special` puts before a text, and after it."""
    return vocab._image.prefix, vocab._image.suffix


def native_image(vocab: Vocab) -> _native.vocab.Image:
    return vocab._image


def image_bytes(vocab: Vocab) -> NDArray[np.uint8]:
    return vocab._bytes


def token_bytes(vocab: Vocab, id: int) -> bytes:
    """What a token decodes to in the middle of a text. That may be a part of a character."""
    return vocab._image.text(vocab._checked(id))


def control_tokens(vocab: Vocab) -> list[str]:
    """The special tokens, as they would be typed."""
    return [vocab.id_to_token(id) for id in vocab._image.control_ids()]
