"""One run of `woodstar quantize`: choose each tensor's type, then round and write."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from woodstar.convert import open_checkpoint
from woodstar.convert.mixed import TERNARY, Ternary, mixed_types
from woodstar.convert.recipes import Choice, fitted, fixed_types, is_matrix, stored_types
from woodstar.convert.rounding import with_types
from woodstar.errors import WoodstarError
from woodstar.families import describe
from woodstar.formats.bundle import bundle_kind
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.gguf_writer import GgufLayout
from woodstar.formats.source_file import SourceFile
from woodstar.formats.whole_file import require_writable
from woodstar.llm.loading import find_model
from woodstar.progress import note
from woodstar.quantize import texts
from woodstar.quantize.guides import Importance, read_importance
from woodstar.quantize.metadata import labelled, standalone
from woodstar.quantize.sizing import best_types, bytes_as
from woodstar.quantize.workers import Each
from woodstar.quantize.writing import write_model
from woodstar.store import cache
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory
from woodstar.vocab import Vocab, load_vocab

# These import the compiler, which a fixed recipe does without.
if TYPE_CHECKING:
    from woodstar.quantize.calibration import Calibration
    from woodstar.quantize.layers import LayeredModel
    from woodstar.quantize.sensitivity import Costs

_MEASURING_SHARE = 4  # one in so many calibration chunks guides the rounding of the probes


@dataclass(frozen=True)
class Settings:
    """Either `recipe` or `size`. `text` is the calibration text, and `overrides` are patterns with a type's name."""

    recipe: str | None = None
    size: int | None = None
    overrides: Sequence[tuple[re.Pattern[str], str]] = ()
    ternary: Ternary = field(default_factory=Ternary)
    text: str | None = None
    text_name: str = "The calibration text"
    tokens: int = 16384
    soft_routing: bool = False
    imatrix: Path | None = None


@dataclass(frozen=True)
class Proposal:
    """`result` has the file's metadata and types. `predicted` is the KL divergence of a search for a size."""

    result: Checkpoint
    choices: dict[str, Choice]
    size: int
    predicted: float | None


class Job:
    def __init__(self, model: str, settings: Settings, each: Each) -> None:
        self.source = source = find_model(model)
        if bundle_kind(source.path) is not None:
            raise WoodstarError(f"{source.path} is a bundle. Quantize the model that it was made from.")
        self._settings, self._each = settings, each
        stored = open_checkpoint(source.path, "original")
        self._architecture = describe(stored)
        self.checkpoint = standalone(source, stored, self._vocab_of(stored) if source.path.is_dir() else None)
        self._importance: Importance = read_importance(settings.imatrix, stored) if settings.imatrix else {}
        self._chunks = None if settings.text is None else self._cut(settings.text)

    def _vocab_of(self, checkpoint: Checkpoint) -> Vocab | None:
        return load_vocab(self.source) if checkpoint.has_tokenizer else None

    def _cut(self, text: str) -> texts.Chunks:
        settings, vocab = self._settings, self._vocab_of(self.checkpoint)
        if vocab is None:
            raise WoodstarError(f"{self.source.name} has no tokenizer, so it cannot read {settings.text_name}.")
        length = min(texts.CHUNK_TOKENS, self._architecture.context, settings.tokens)
        chunks = texts.cut_chunks(vocab, text, settings.text_name, settings.tokens // length, length)
        if chunks.max() >= self._architecture.outputs:
            raise WoodstarError(f"{settings.text_name} has the token {chunks.max()}, which the model lacks.")
        if (needed := self._model.least_bytes(chunks.size)) > (available := available_memory()):
            raise WoodstarError(
                f"Calibrating {self.source.name} on {chunks.size:,} tokens needs over {show_size(needed)} of memory, "
                f"and {show_size(available)} is free. Use fewer --calibration-tokens, or --imatrix."
            )
        if 2 * chunks.size < settings.tokens:
            note(f"{settings.text_name} gives only {chunks.size:,} tokens. Up to {settings.tokens:,} would help.")
        return chunks

    @cached_property
    def _model(self) -> "LayeredModel":
        from woodstar.quantize.layers import LayeredModel

        return LayeredModel(self.checkpoint)

    def _calibration(self, every: int) -> "Calibration | None":
        if self._chunks is None:
            return None
        from woodstar.quantize.calibration import Calibration

        return Calibration(self._model, self._chunks[::every], self._settings.soft_routing, self._each)

    def _probe_chunks(self) -> texts.Chunks:
        """If the text is long enough, these are not among the chunks that guide the probes' rounding."""
        if self._chunks is None:
            vocab = None
            with suppress(WoodstarError):  # a GGUF file's tokenizer is only copied, so it need not be one that we read
                vocab = self._vocab_of(self.checkpoint)
            return texts.sample_chunks(vocab, self._architecture.outputs, self._architecture.context)
        unused = [at for at in range(len(self._chunks)) if at % _MEASURING_SHARE] or [0]
        return self._chunks[sorted({unused[len(unused) // 4], unused[3 * len(unused) // 4]}), : texts.PROBE_TOKENS]

    def check_output(self, path: Path) -> None:
        require_writable(path, inputs=(*self.source.files, *filter(None, [self._settings.imatrix])))
        if path.exists() and SourceFile(path).start(4) not in (b"GGUF", b""):
            raise WoodstarError(f"{path} exists and is not a GGUF file, so it is left as it is. Choose another name.")

    def propose(self) -> Proposal:
        settings, tensors, predicted = self._settings, self.checkpoint.tensors, None
        overridden = self._overridden()
        if settings.size is not None:
            choices, predicted = self._fit(settings.size, overridden)
        elif settings.recipe == "mixed":
            choices = mixed_types(self.checkpoint, settings.ternary, self._each)
        else:
            choices = (
                stored_types(tensors)
                if settings.recipe in (None, "original")
                else fixed_types(tensors, settings.recipe)
            )
        choices |= overridden
        if earlier := {x.type.name for x in tensors.values() if x.type.block_values > 1}:
            note(
                f"{self.source.name} is already quantized, to {', '.join(sorted(earlier))}, and those errors stay. "
                "Start from the original weights if you can."
            )
        result = labelled(with_types(self.checkpoint, choices), None if earlier else settings.recipe)
        return Proposal(result, choices, GgufLayout(result).size, predicted)

    def _overridden(self) -> dict[str, Choice]:
        choices: dict[str, Choice] = {}
        for pattern, type_name in self._settings.overrides:
            matrices = {x: t for x, t in self.checkpoint.tensors.items() if is_matrix(x, t) and pattern.search(x)}
            if not matrices:
                raise WoodstarError(
                    f"The pattern {pattern.pattern!r} matches no matrix of {self.source.name}. "
                    "--dry-run lists them; norms, biases and routers are always f32."
                )
            choices = {x: fitted(t, type_name, f"matches {pattern.pattern}") for x, t in matrices.items()} | choices
        return choices

    def _fit(self, size: int, overridden: dict[str, Choice]) -> tuple[dict[str, Choice], float]:
        from woodstar.quantize.sensitivity import candidate_types

        tensors = self.checkpoint.tensors
        choices = stored_types(tensors) | overridden
        free = {x: candidate_types(t)[0] for x, t in tensors.items() if is_matrix(x, t) and x not in overridden}
        smallest = GgufLayout(with_types(self.checkpoint, choices | {x: Choice(t, "") for x, t in free.items()})).size
        if size < smallest:
            raise WoodstarError(
                f"{self.source.name} cannot be made as small as {show_size(size)}. "
                f"The smallest size is {smallest} bytes ({show_size(smallest)})."
            )
        costs = self._costs()
        open_costs = {name: costs[name] for name in free if name in costs}
        room = size - smallest + sum(bytes_as(tensors[name], free[name]) for name in open_costs)
        choices |= best_types(tensors, open_costs, room)
        return choices, sum(each.get(choices[name].type.name, 0) for name, each in costs.items())

    def _costs(self) -> "Costs":
        """They are cached, since a second size or a run after --dry-run needs the same."""
        from woodstar.quantize.sensitivity import measure_costs

        probes, digest = self._probe_chunks(), hashlib.sha256()
        for array in (probes, *self._importance.values(), *([] if self._chunks is None else [self._chunks])):
            digest.update(array.tobytes())
        options = {"text": digest.hexdigest()[:16], "soft_routing": self._settings.soft_routing}
        entry = cache.Entry("sensitivity", self.source, options)
        if cached := entry.read():
            return dict(json.loads(cached))
        costs = measure_costs(self._model, probes, self._importance, self._calibration(_MEASURING_SHARE), self._each)
        with suppress(cache.Unavailable):
            entry.save(json.dumps(costs).encode())
        return costs

    def ternary_cost(self, proposal: Proposal) -> dict[str, float] | None:
        tensors = self.checkpoint.tensors
        names = [x for x, choice in proposal.choices.items() if choice.type == TERNARY != tensors[x].type]
        if self._settings.recipe != "mixed" or not names:
            return None
        from woodstar.quantize.ternary_cost import compare_types

        return compare_types(self._model, names, self._probe_chunks(), self._each)

    def write(self, proposal: Proposal, path: Path) -> None:
        write_model(path, self.checkpoint, proposal.result, self._importance, self._calibration(1), self._each)
