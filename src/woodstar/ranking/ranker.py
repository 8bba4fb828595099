"""A loaded ranking model, as Woodstar's own commands and server use it. `Program` is its public face."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.ranking.choices import stored_choices
from woodstar.ranking.generation import Generation
from woodstar.ranking.loading import load
from woodstar.ranking.mapping import MappedFiles
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.requests import Intake, choose_outputs, choose_signature
from woodstar.runtime import _native, topology
from woodstar.runtime.blas import find_sgemm
from woodstar.store import resolve_ranking
from woodstar.store.space import available_memory

# A program that answers fewer is not worth a compiler's time.
REQUESTS_BEFORE_GENERATING = 32
# The working memory that a run can always have, and all that it can have in a server, where several go on at once.
RUN_BYTES = 1 << 31


class Contexts:
    """A context serves one run at a time, so there are as many as have ever run at once. No lock can be left held."""

    def __init__(self, new: Callable[[], _native.Context], generation: Generation) -> None:
        self._new, self.generation = new, generation
        self._idle: deque[_native.Context] = deque()
        self._requests = count(1)
        weakref.finalize(self, generation.stop)

    def take(self) -> _native.Context:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new()

    def give_back(self, context: _native.Context) -> None:
        self._idle.append(context)

    def call(self, entry: str, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        if next(self._requests) == REQUESTS_BEFORE_GENERATING:
            self.generation.start()
        context = self.take()
        try:
            return context.call(entry, inputs)
        finally:
            self.give_back(context)


class Ranker:
    """`files` are all that its answers depend on, and `products` the shapes that there are kernels to choose for.

    A request decides shapes, so a run gets at most `run_bytes` of working memory: by default, all that is free now.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        recipe: Recipe | None = None,
        *,
        threads: int | None = None,
        run_bytes: int | None = None,
    ) -> None:
        source = resolve_ranking(model)
        tuned, mapped = stored_choices(source), MappedFiles()
        prepared = load(source, recipe or Recipe(), tuned, mapped)
        weights = prepared.mapped_weights(mapped.get)
        self.name, self.signatures, self.products = source.name, prepared.signatures, prepared.products
        self.files = [*source.files, *prepared.files]
        self.threads = threads or topology.default_threads()[0]
        self.weight_bytes = sum(weight.size for weight in weights)

        self._intakes = {name: Intake(signature) for name, signature in self.signatures.items()}
        program = _native.Program(prepared.plan, weights)
        if any("blas" in methods for methods in tuned.values()):
            program.use_blas(find_sgemm())
        most_bytes = run_bytes or max(available_memory(), RUN_BYTES)
        new = partial(_native.Context, program, self.threads, most_bytes=most_bytes)
        self._contexts: Contexts | None = Contexts(new, Generation(program, prepared.sources, source))

    @property
    def is_closed(self) -> bool:
        return self._contexts is None

    def contexts(self) -> Contexts:
        contexts = self._contexts
        if contexts is None:
            raise WoodstarError("This Program is closed. Make a new one.")
        return contexts

    def run(
        self, inputs: Mapping[str, Any], signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        contexts = self.contexts()
        chosen = choose_signature(self.signatures, signature)
        wanted = None if outputs is None else choose_outputs(chosen, outputs)
        arrays = _call(contexts, chosen.name, self._intakes[chosen.name], inputs)
        if len(arrays) != len(chosen.outputs):
            raise WoodstarError(f"{self.name} is damaged: its plan has other outputs than it lists. Compile it again.")
        results = {
            spec.name: array.astype(np.float16) if spec.dtype == "float16" else array
            for spec, array in zip(chosen.outputs, arrays, strict=True)
        }
        return results if wanted is None else {name: results[name] for name in wanted}

    def wait(self) -> None:
        self.contexts().generation.finish()

    def close(self) -> None:
        """The runs that have begun hold on to what they need."""
        self._contexts = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _call(contexts: Contexts, entry: str, intake: Intake, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
    """With hundreds of inputs, checking each in Python would cost more than the run. So the executor looks first."""
    values = intake.ordered(inputs)
    try:
        return contexts.call(entry, values)
    except TypeError:  # another class, dtype or layout; nothing has run
        pass
    return contexts.call(entry, intake.converted(values))
