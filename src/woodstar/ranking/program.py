"""`Program`, the public face of a ranking model."""

import os
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import DEFAULT_SIGNATURE, Signature
from woodstar.ranking.choices import stored_choices
from woodstar.ranking.generation import Generation
from woodstar.ranking.loading import load
from woodstar.ranking.mapping import MappedFiles
from woodstar.ranking.recipe import Recipe, check_patterns
from woodstar.ranking.requests import Intake, unknown
from woodstar.ranking.user_ops import Ops, check_ops
from woodstar.runtime import _native, topology
from woodstar.runtime.blas import find_sgemm
from woodstar.store import resolve_ranking

if TYPE_CHECKING:
    from woodstar.compiler.patterns import Pattern

# A program that answers fewer is not worth a compiler's time.
REQUESTS_BEFORE_GENERATING = 32


class _Contexts:
    """A context serves one run at a time, so there are as many as have ever run at once. No lock can be left held."""

    def __init__(self, program: _native.Program, threads: int, generation: Generation) -> None:
        self._program, self.threads, self.generation = program, threads, generation
        self._idle: deque[_native.Context] = deque()
        self._requests = count(1)
        weakref.finalize(self, generation.stop)

    def take(self) -> _native.Context:
        try:
            return self._idle.pop()
        except IndexError:
            return _native.Context(self._program, self.threads)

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


class Program:
    """A ranking model, compiled once for every batch size and length. Any number of threads may run it at once.

    `model` is an ONNX file, a SavedModel folder, a frozen GraphDef or a bundle. docs/ranking.md describes every option.
    """

    # See `without_passes`.
    _disabled_passes: Sequence[str] = ()

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        threads: int | None = None,
        ops: Ops | tuple[()] = (),
        patterns: Iterable["Pattern"] = (),
        table_type: str = "auto",
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise WoodstarError(f"model must be a path, not {model!r:.80}.")
        if threads is None:
            threads = topology.default_threads()[0]
        elif (
            isinstance(threads, bool)
            or not isinstance(threads, int | np.integer)
            or not 0 < threads <= topology.MAX_THREADS
        ):
            raise WoodstarError(
                f"threads must be a whole number from 1 to {topology.MAX_THREADS}, not {threads!r:.80}."
            )
        source = resolve_ranking(model)
        recipe = Recipe(check_ops(ops), check_patterns(patterns), table_type, self._disabled_passes)
        tuned, files = stored_choices(source), MappedFiles()
        prepared = load(source, recipe, tuned, files)
        self._name, self._signatures = source.name, prepared.signatures
        self._files = [*source.files, *prepared.files]
        self._intakes = {name: Intake(signature) for name, signature in self._signatures.items()}
        weights = prepared.mapped_weights(files.get)
        self._weight_bytes, self._products = sum(weight.size for weight in weights), prepared.products
        program = _native.Program(prepared.plan, weights)
        if any("blas" in methods for methods in tuned.values()):
            program.use_blas(find_sgemm())
        self._contexts: _Contexts | None = _Contexts(
            program, int(threads), Generation(program, prepared.sources, source)
        )

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """By name. Each has `inputs` and `outputs`, whose items have a `name`, a `dtype` and a `shape`."""
        return MappingProxyType(self._signatures)

    def run(
        self, inputs: Mapping[str, Any], *, signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """The outputs, by name: all of them, or those in `outputs`. A refused request harms no other."""
        contexts = self._open_contexts()
        chosen = choose_signature(self._signatures, signature)
        wanted = None if outputs is None else choose_outputs(chosen, outputs)
        arrays = _call(contexts, chosen.name, self._intakes[chosen.name], inputs)
        results = {
            spec.name: array.astype(np.float16) if spec.dtype == "float16" else array
            for spec, array in zip(chosen.outputs, arrays, strict=True)
        }
        return results if wanted is None else {name: results[name] for name in wanted}

    def wait(self) -> None:
        """Return when the generated kernels are in use. They change no result, only the speed."""
        self._open_contexts().generation.finish()

    def close(self) -> None:
        """Let go of the weights and the working memory, once the runs that have begun are over."""
        self._contexts = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<woodstar.Program {self._name}{', closed' if self._contexts is None else ''}>"

    def _open_contexts(self) -> _Contexts:
        contexts = self._contexts
        if contexts is None:
            raise WoodstarError("This Program is closed. Make a new one.")
        return contexts


def without_passes(names: Iterable[str]) -> type[Program]:
    """For Woodstar's own commands, tests and benchmarks. The names of passes are not public."""

    class Variant(Program):
        _disabled_passes = tuple(names)

    return Variant


def _call(contexts: _Contexts, entry: str, intake: Intake, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
    """With hundreds of inputs, checking each in Python would cost more than the run. So the executor looks first."""
    values = intake.ordered(inputs)
    try:
        return contexts.call(entry, values)
    except TypeError:  # another class, dtype or layout; nothing has run
        pass
    return contexts.call(entry, intake.converted(values))


def choose_signature(signatures: Mapping[str, Signature], name: str | None) -> Signature:
    if name is None:
        return signatures.get(DEFAULT_SIGNATURE) or next(iter(signatures.values()))
    if not isinstance(name, str) or name not in signatures:
        raise unknown("signature", name, signatures)
    return signatures[name]


def choose_outputs(signature: Signature, wanted: Iterable[str]) -> list[str]:
    names = [spec.name for spec in signature.outputs]
    chosen = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    for name in chosen:
        if name not in names:
            raise unknown("output", name, names)
    return list(dict.fromkeys(chosen))
