"""`Program`, the public face of a ranking model."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import TensorSpec
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.recipe import Recipe, check_patterns
from woodstar.ranking.user_ops import Ops, check_ops
from woodstar.runtime.topology import MAX_THREADS

if TYPE_CHECKING:
    from woodstar.compiler.patterns import Pattern


@dataclass(frozen=True, kw_only=True)
class Port:
    """`dtype` is a NumPy name, or "string". A size is a number, a name that is equal wherever it appears, or None."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]


@dataclass(frozen=True, kw_only=True)
class Interface:
    """What one signature takes and gives."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Program:
    """A ranking model, compiled once for every batch size and length. Any number of threads may run it at once.

    `model` is an ONNX file, a SavedModel folder, a frozen GraphDef or a bundle. docs/ranking.md describes every option.
    """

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
        is_count = isinstance(threads, int | np.integer) and not isinstance(threads, bool)
        if threads is not None and not (is_count and 0 < threads <= MAX_THREADS):
            raise WoodstarError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r:.80}.")
        recipe = Recipe(check_ops(ops), check_patterns(patterns), table_type)
        self._ranker = Ranker(model, recipe, threads=threads and int(threads))

    @property
    def signatures(self) -> Mapping[str, Interface]:
        """By name. Each has `inputs` and `outputs`, whose items have a `name`, a `dtype` and a `shape`."""
        return {
            name: Interface(inputs=_ports(signature.inputs), outputs=_ports(signature.outputs))
            for name, signature in self._ranker.signatures.items()
        }

    def run(
        self, inputs: Mapping[str, Any], *, signature: str | None = None, outputs: Iterable[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """The outputs, by name: all of them, or those in `outputs`. A refused request harms no other."""
        return self._ranker.run(inputs, signature, outputs)

    def wait(self) -> None:
        """Return when the generated kernels are in use. They change no result, only the speed."""
        self._ranker.wait()

    def close(self) -> None:
        """Let go of the weights and the working memory, once the runs that have begun are over."""
        self._ranker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<woodstar.Program {self._ranker.name}{', closed' * self._ranker.is_closed}>"


def _ports(specs: Iterable[TensorSpec]) -> tuple[Port, ...]:
    return tuple(Port(name=spec.name, dtype=spec.dtype, shape=spec.shape) for spec in specs)
