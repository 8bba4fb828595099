"""Learns a vocabulary from text. Training from nothing is extending a vocabulary that has only an alphabet."""

from dataclasses import dataclass

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.runtime import _native
from woodstar.vocab import contents
from woodstar.vocab.training import recipes
from woodstar.vocab.training.corpus import Corpus
from woodstar.vocab.training.draft import Draft
from woodstar.vocab.training.settings import Settings
from woodstar.vocab.vocabulary import Vocab, native_image

__all__ = ["Corpus", "Report", "Settings", "Trained", "train"]


@dataclass(frozen=True)
class Report:
    """How the vocabulary does on the text that it was trained on. Shares are from 0 to 1."""

    size: int
    text_bytes: int
    skipped_lines: int
    words: int
    distinct_words: int
    bytes_per_token: float
    coverage: float  # the share of the words' bytes that are in words with no unknown token
    whole_words: float  # the share of the words that are one token
    base_size: int | None
    base_bytes_per_token: float | None
    changed: float | None  # the share of the words' bytes that are in words whose ids are not the base's


@dataclass(frozen=True)
class Trained:
    vocab: Vocab
    _base: Vocab | None
    _corpus: Corpus
    _words: _native.training.Words

    def report(self) -> Report:
        """Encodes each distinct word, so the text is not read again."""
        base, text_bytes = self._base, self._corpus.text_bytes
        totals = self._words.measure(native_image(self.vocab), native_image(base) if base else None)
        return Report(
            size=len(self.vocab),
            text_bytes=text_bytes,
            skipped_lines=self._corpus.skipped_lines,
            words=totals.words,
            distinct_words=len(self._words),
            bytes_per_token=text_bytes / max(totals.tokens, 1),
            coverage=totals.covered_bytes / totals.bytes,
            whole_words=totals.whole_words / totals.words,
            base_size=len(base) if base else None,
            base_bytes_per_token=text_bytes / max(totals.base_tokens, 1) if base else None,
            changed=totals.changed_bytes / totals.bytes if base else None,
        )


def train(corpus: Corpus, settings: Settings, base: Vocab | None = None) -> Trained:
    if base is None:
        document = recipes.start_document(settings.model, settings.language, settings.split_punctuation)
        draft = Draft(document, len(document["model"]["vocab"]), settings.model == "bpe", settings)
    else:
        settings.require_no_rules()
        draft = Draft(contents.document(base), len(base), native_image(base).byte_level, settings)

    splitter, words = draft.splitter(), _native.training.Words()
    for text in corpus:
        words.add(native_image(splitter), text)
    if corpus.skipped_lines:
        note(f"Invalid lines skipped: {corpus.skipped_lines:,}. The first: {corpus.first_fault}.")
    if not len(words):
        raise WoodstarError("There is no text to train on.")
    draft.learn_characters(words)
    draft.learn_merges(words)
    return Trained(draft.vocab(), base, corpus, words)
