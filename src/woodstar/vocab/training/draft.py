"""A vocabulary while it grows."""

from collections.abc import Iterable

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.progress import Bar
from woodstar.runtime import _native
from woodstar.vocab.image import MAX_TOKEN_BYTES, write_image
from woodstar.vocab.importers import tokenizer_json
from woodstar.vocab.spelling import BYTE_LETTERS
from woodstar.vocab.training import recipes
from woodstar.vocab.training.settings import Settings
from woodstar.vocab.vocabulary import Vocab, native_image

_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


class Draft:
    """Adds tokens to a tokenizer.json document that has `count` ids, and changes none of those."""

    def __init__(self, document: recipes.Document, count: int, byte_level: bool, settings: Settings) -> None:
        self._document, self._count, self._byte_level, self._settings = document, count, byte_level, settings
        self._model = document["model"]
        if self._model["type"] not in ("BPE", "WordPiece"):
            raise WoodstarError(
                f"The base vocabulary is {self._model['type']}. Only BPE and WordPiece can be extended."
            )
        self._prefix: str = self._model.get("continuing_subword_prefix") or ""
        # The format numbers added tokens after the model's last, so they keep their ids only if the model has them.
        self._ids: dict[str, int] = self._model["vocab"]
        self._ids |= {token["content"]: token["id"] for token in document["added_tokens"]}

        self._add_special(settings.special_tokens)
        for letter in sorted(BYTE_LETTERS) if byte_level else ():
            self._add(letter)
        if self._room <= 0:
            raise WoodstarError(
                f"A size of {settings.size:,} leaves no room to learn: the vocabulary starts with {self._count:,} "
                "tokens, and the size includes them. Ask for more."
            )

    @property
    def _room(self) -> int:
        return self._settings.size - self._count

    def vocab(self) -> Vocab:
        return _compiled(self._document)

    def splitter(self) -> Vocab:
        """What cuts the text into words. SentencePiece would leave it in one piece, but its words start with '▁'."""
        if self._byte_level or self._model["type"] != "BPE":
            return self.vocab()
        words = recipes.in_sequence(self._document.get("pre_tokenizer"), recipes.split("▁+", "MergedWithNext"))
        return _compiled(self._document | {"pre_tokenizer": words})

    def learn_characters(self, words: _native.training.Words) -> None:
        """The most frequent, as far as there is room. Where bytes can stand in for them, merges get half of it."""
        if self._byte_level:
            return
        counts: dict[str, int] = {}
        for point, continues, count in words.characters():
            # A character that was seen only within words may yet start one.
            for token in {chr(point), self._prefix * continues + chr(point)} - self._ids.keys():
                counts[token] = counts.get(token, 0) + count
        frequent = [token for token, count in counts.items() if count >= self._settings.min_frequency]
        frequent.sort(key=lambda token: (-counts[token], len(token), token))
        room = self._room // 2 if self._model.get("byte_fallback") else self._room
        for token in sorted(frequent[:room], key=lambda token: (len(token), token)):
            self._add(token)

    def learn_merges(self, words: _native.training.Words) -> None:
        seed = self.vocab()
        tokens = [seed.id_to_token(id) for id in range(len(seed))]
        no_text = {self._model.get("unk_token"), *(token["content"] for token in self._document["added_tokens"])}
        no_text.update(_BYTE_TOKENS if self._model.get("byte_fallback") else ())
        merger = _native.training.Merger(
            words, native_image(seed), len(seed) + self._room, self._settings.min_frequency
        )
        with Bar("Merging", self._room, unit="tokens") as bar:
            while pair := merger.best():
                left, right = tokens[pair[0]], tokens[pair[1]]
                token = left + right.removeprefix(self._prefix)
                if token in self._ids or left in no_text or right in no_text or self._is_too_long(token):
                    merger.pass_over()
                    continue
                merger.merge()
                tokens.append(token)
                self._add(token)
                if "merges" in self._model:
                    self._model["merges"].append([left, right])
                bar.advance()

    def _is_too_long(self, token: str) -> bool:
        size = len(token) if self._byte_level else len(token.encode())
        prefix = len(self._prefix) * token.startswith(self._prefix)
        return size - prefix > self._settings.max_token_bytes or size > MAX_TOKEN_BYTES

    def _add(self, token: str) -> int:
        if token not in self._ids:
            self._ids[token] = self._count
            self._count += 1
        return self._ids[token]

    def _add_special(self, tokens: Iterable[str]) -> None:
        added = {token["content"]: token for token in self._document["added_tokens"]}
        for token in tokens:
            added[token] = added.get(token, recipes.special_token(self._add(token), token)) | {"special": True}
        self._document["added_tokens"] = list(added.values())


def _compiled(document: recipes.Document) -> Vocab:
    try:
        return Vocab(np.frombuffer(write_image(tokenizer_json.read(document)), np.uint8))
    except WoodstarError as error:
        raise WoodstarError(f"The vocabulary cannot be made: {str(error).rstrip('.')}.") from None
