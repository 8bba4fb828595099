"""Looking at each of a step's calls as it runs. No other thread may call the `LLM` meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import layer_of
from woodstar.llm import internals
from woodstar.llm.api import LLM
from woodstar.llm.routing import Routing, experts_by_layer

Inputs = Sequence[NDArray[Any] | None]
Outputs = Sequence[NDArray[Any]]
_CHOSEN = 2  # among a dot's inputs


@contextmanager
def _watching(llm: LLM, callback: Callable[[str, str, list[str], Inputs, Outputs], None]) -> Iterator[None]:
    context = internals.native_context(llm)
    context.watch(callback)
    try:
        yield
    finally:
        context.watch(None)


@contextmanager
def checking(llm: LLM) -> Iterator[None]:
    """The first op that gives a value that is not finite fails its request, by name."""
    latest: list[str] = []

    def check(kernel: str, label: str, weights: list[str], _: Inputs, outputs: Outputs) -> None:
        if label == "guess":  # it is no part of the answer
            return
        for output in outputs:
            if not (finite := np.isfinite(output)).all():
                place = f"with {', '.join(weights)}" if weights else f"after the one with {', '.join(latest)}"
                raise WoodstarError(
                    f"The first value that is not finite, {output.flat[finite.argmin()]}, comes from the op {kernel} "
                    f"{place if weights or latest else 'at the start'}."
                )
        latest[:] = weights or latest

    with _watching(llm, check):
        yield


def trace_routes(llm: LLM, tokens: Sequence[int]) -> dict[str, NDArray[np.int32]]:
    """For each layer, the experts of each token: [tokens, k]. The text is read in runs that fit the context."""
    layers = experts_by_layer(internals.manifest(llm).layout)
    if not layers:
        raise WoodstarError(f"{internals.name(llm)} has no experts, so there is no routing to show.")
    stacks = {layer_of(x.name): x.name for x in internals.manifest(llm).layout.expert_stacks}.values()
    seen: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def record(kernel: str, _: str, weights: list[str], inputs: Inputs, __: Outputs) -> None:
        for name in weights if kernel == "dot" else ():
            if name in stacks and (chosen := inputs[_CHOSEN]) is not None:
                seen[str(layer_of(name))].append(chosen)

    with _watching(llm, record):
        for start in range(0, len(tokens), llm.context):
            internals.read_all(llm, tokens[start : start + llm.context])
    return {layer: np.concatenate(seen[layer]) for layer in layers}


def count_routes(llm: LLM, text: str) -> Routing:
    from woodstar.vocab import encode_prompt

    tokens = encode_prompt(llm.vocab, text).tolist()
    if not tokens:
        raise WoodstarError("The text is empty, so it uses no experts.")
    routes, experts = trace_routes(llm, tokens), experts_by_layer(internals.manifest(llm).layout)
    return Routing(len(tokens), {x: np.bincount(routes[x].ravel(), minlength=experts[x]).tolist() for x in routes})
