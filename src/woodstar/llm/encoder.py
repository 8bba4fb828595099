"""Runs an encoder: packs texts into steps, with no padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.llm.encoder_texts import Rules, Text, Texts
from woodstar.llm.scheduler import CLOSED
from woodstar.progress import Bar
from woodstar.runtime import _native

Results = NDArray[np.float32]


class Encoder:
    """A text's result has the same bits in any company. Each thread that is calling has a context of its own."""

    def __init__(
        self, texts: Texts, rules: Rules, program: _native.Program, threads: int, cpus: Sequence[int], batch_tokens: int
    ) -> None:
        self.texts, self.rules, self.batch_tokens = texts, rules, batch_tokens
        self._program: _native.Program | None = program
        self._threads, self._cpus = threads, cpus
        self._idle: list[_native.Context] = []

    def close(self) -> None:
        self._program, self._idle = None, []

    def require_open(self) -> _native.Program:
        if (program := self._program) is None:
            raise WoodstarError(CLOSED)
        return program

    def run(self, texts: Sequence[Text]) -> Results:
        """[len(texts), width]"""
        self.require_open()
        results, first, size = np.empty((len(texts), self.rules.width), np.float32), 0, 0
        with Bar("Encoding", len(texts), unit="texts") as bar:
            for end, text in enumerate(texts, 1):
                size += len(text.tokens)
                if end == len(texts) or size + len(texts[end].tokens) > self.batch_tokens:
                    results[first:end] = self.step(texts[first:end])
                    bar.advance(end - first)
                    first, size = end, 0
        return self.require_finite(results)

    def step(self, texts: Sequence[Text]) -> Results:
        idle, program = self._idle, self.require_open()
        try:
            context = idle.pop()
        except IndexError:
            context = _native.Context(program, self._threads, self._cpus)
        (results,) = context.call("encode", self._inputs(texts))
        idle.append(context)
        return results[:, : self.rules.width]

    def require_finite(self, results: Results) -> Results:
        if not np.isfinite(results).all():
            raise WoodstarError(f"{self.texts.name} gave values that are not finite. Its weights may be damaged.")
        return results

    def _inputs(self, texts: Sequence[Text]) -> list[NDArray[Any]]:
        """As compiler/frontends/encoder.py lists them."""
        rules = self.rules
        tokens, roles = np.concatenate([x.tokens for x in texts]), np.concatenate([x.roles for x in texts])
        lengths, unpooled = np.array([(len(x.tokens), x.unpooled) for x in texts], np.int32).T
        ends = lengths.cumsum(dtype=np.int32)
        owners = np.arange(len(texts), dtype=np.int32).repeat(lengths)
        starts = (ends - lengths)[owners]
        positions = places = np.arange(len(tokens), dtype=np.int32) - starts
        if rules.padding is not None:
            counts = tokens != rules.padding
            counted = counts.cumsum(dtype=np.int32)
            positions = (counted - (counted - counts)[starts]) * counts + np.int32(rules.padding)

        first, end = unpooled[owners], lengths[owners]
        shares = [_shares(mode, places, first, end) * (places >= first) for mode in rules.pooling]
        rows = np.flatnonzero(np.any(shares, axis=0)).astype(np.int32)
        return [tokens, positions, roles, ends, rows, owners[rows], *(x[rows, None].astype(np.float32) for x in shares)]


def _shares(mode: str, places: NDArray[Any], first: NDArray[Any], end: NDArray[Any]) -> Any:
    """Each token's share of its text's vector. The places from `first` up to `end` are pooled."""
    match mode:
        case "cls":
            return places == first
        case "lasttoken":
            return places == end - 1
        case "mean":
            return 1 / (end - first)
        case "mean_sqrt_len_tokens":
            return (end - first) ** -0.5
        case "weightedmean":
            return (places + 1) / ((end - first) * ((first + end + 1) / 2))
        case _:
            return True  # a maximum
