"""Scores models on a text: perplexity, and against a base, KL divergence and agreement on the top token."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Floats
from woodstar.formats.source_file import SourceFile
from woodstar.llm import LLM, internals
from woodstar.progress import Bar
from woodstar.quantize.divergence import divergences, log_probabilities, row_runs
from woodstar.quantize.texts import Chunks, cut_chunks
from woodstar.store import cache


class Estimate(NamedTuple):
    """Neighbouring tokens are alike, so the error comes from the spread between chunks. One chunk gives none."""

    value: float
    standard_error: float | None

    @classmethod
    def of(cls, means: ArrayLike) -> "Estimate":
        each = np.asarray(means)
        return cls(float(each.mean()), float(each.std(ddof=1) / math.sqrt(each.size)) if each.size > 1 else None)

    def exp(self) -> "Estimate":
        value = math.exp(min(self.value, 700))
        return Estimate(value, self.standard_error and value * self.standard_error)


@dataclass(frozen=True)
class Score:
    name: str
    weight_bytes: int
    tokens: int  # that were scored
    perplexity: Estimate
    divergence: Estimate | None = None
    agreement: Estimate | None = None


@dataclass(frozen=True)
class Text:
    """As in llama.cpp, only the second half of each chunk is scored, so that every token has some context."""

    name: str
    content: str
    count: int
    length: int

    def chunks(self, llm: LLM) -> Chunks:
        return cut_chunks(llm.vocab, self.content, self.name, self.count, min(self.length, llm.context))


class Base:
    """The base's logits. They wait in the cache, so one model is in memory at a time, and the next run is quick."""

    def __init__(self, llm: LLM, text: Text) -> None:
        """`llm` has its stored precision, and no option that changes its logits."""
        self.chunks = chunks = text.chunks(llm)
        self._shape = chunks.shape[1] - 1 - _first_scored(chunks), internals.outputs(llm)
        self._chunk_bytes = 4 * math.prod(self._shape)
        digest = hashlib.sha256(chunks.tobytes()).hexdigest()[:16]
        options = {"text": digest, "chunks": len(chunks), "level": internals.kernel_level(llm)}
        entry = cache.Entry("logits", internals.source(llm), options)
        pieces = (logits.reshape(-1).view(np.uint8) for logits in _scored_logits(llm, chunks))
        try:
            self._file = SourceFile(entry.create(len(chunks) * self._chunk_bytes, pieces))
        except cache.Unavailable as error:
            raise WoodstarError(
                f"The cache cannot hold the base's logits: {error}. Use fewer --chunks, or move WOODSTAR_CACHE."
            ) from None
        self.score = _score(llm, chunks, map(self.logits, range(len(chunks))), None)

    def logits(self, chunk: int) -> Floats:
        return self._file.read(chunk * self._chunk_bytes, self._chunk_bytes).view(np.float32).reshape(self._shape)

    def require_alike(self, llm: LLM, chunks: Chunks) -> None:
        if internals.outputs(llm) != self._shape[1] or not np.array_equal(chunks, self.chunks):
            raise WoodstarError(
                f"{internals.name(llm)} and {self.score.name} differ in their vocabularies or contexts, "
                "so their logits cannot be compared."
            )


def evaluate(llm: LLM, text: Text, base: Base | None) -> Score:
    chunks = text.chunks(llm)
    if base:
        base.require_alike(llm, chunks)
    return _score(llm, chunks, _scored_logits(llm, chunks), base.logits if base else None)


def _first_scored(chunks: Chunks) -> int:
    return int(chunks.shape[1]) // 2


def _scored_logits(llm: LLM, chunks: Chunks) -> Iterator[Floats]:
    with Bar(f"Scoring {internals.name(llm)}", chunks.size, unit="tokens") as bar:
        for chunk in chunks:
            yield llm.logits(chunk[:-1])[_first_scored(chunks) :]
            bar.advance(len(chunk))


def _score(llm: LLM, chunks: Chunks, each: Iterator[Floats], base: Callable[[int], Floats] | None) -> Score:
    losses, diverged, agreed = [], [], []
    following = chunks[:, _first_scored(chunks) + 1 :]
    for number, logits in enumerate(each):
        ids = following[number, :, None]
        found = [np.take_along_axis(log_probabilities(logits[run]), ids[run], axis=1) for run in row_runs(logits)]
        losses.append(-np.concatenate(found).mean())
        if base:
            expected = base(number)
            diverged.append(divergences(expected, logits).mean())
            agreed.append(np.mean(expected.argmax(axis=1) == logits.argmax(axis=1)))
    compared = (Estimate.of(diverged), Estimate.of(agreed)) if base else (None, None)
    return Score(internals.name(llm), internals.weight_bytes(llm), following.size, Estimate.of(losses).exp(), *compared)
