"""Takes the calibration text through the model, and gathers each layer's inputs on the way."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Floats
from woodstar.quantize.guides import Guided, count_matrices
from woodstar.quantize.inputs import Inputs
from woodstar.quantize.layers import Choosing, Indices, Layer, LayeredModel, Site, Stream, Trace, Weights
from woodstar.quantize.texts import Chunks
from woodstar.quantize.workers import Each

_BATCH_TOKENS = 1024  # enough for an expert's product to outweigh reading its weights
_SOFT_SHARE = 4  # one in so many batches goes through a layer again


@dataclass
class Calibration:
    """Call `through` for each layer in turn. `unreached` then has, by tensor, the experts that got no token."""

    model: LayeredModel
    chunks: Chunks
    soft_routing: bool
    each: Each
    unreached: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        step = max(1, _BATCH_TOKENS // self.chunks.shape[1])
        self._streams = [self.model.start(self.chunks[at : at + step]) for at in range(0, len(self.chunks), step)]

    def through(self, layer: Layer, weights: Weights, wanted: Collection[str]) -> list[Guided]:
        """Guides for those of the `wanted` matrices that the layer multiplies by."""
        model, is_last = self.model, layer is self.model.layers[-1]
        again = [stream.copy() for stream in self._streams[::_SOFT_SHARE]] if self.soft_routing else []
        traces = list(self.each(lambda stream: model.run(layer, stream, weights, only_inputs=is_last), self._streams))
        names = {site: kept for site, all in layer.sites.items() if (kept := [x for x in all if x in wanted])}
        inputs = {site: self._inputs(site, names[site][0], traces) for site in names}
        self._route_softly(layer, weights, again, inputs)

        for site, seen in inputs.items():
            if silent := seen.unreached():
                self.unreached |= dict.fromkeys(names[site], silent)
        return [Guided(names[site], seen.guide) for site, seen in inputs.items()]

    def _inputs(self, site: Site, name: str, traces: list[Trace]) -> Inputs:
        seen = [trace.inputs[site] for trace in traces]
        if not all(self.each(lambda batch: bool(np.abs(batch[0]).max() < 1e15), seen)):
            raise WoodstarError(
                f"{self.model.checkpoint.path} gives values that are not finite before {name}, so it is damaged. "
                "Get it again."
            )
        return Inputs(seen, count_matrices(self.model.checkpoint.tensors[name]), self.each)

    def _route_softly(self, layer: Layer, weights: Weights, streams: list[Stream], inputs: dict[Site, Inputs]) -> None:
        """Sends tokens to the starved experts that came closest to being chosen for them. The answers are dropped."""
        starved = {
            site.chosen.owner: seen.counts < seen.enough
            for site, seen in inputs.items()
            if site.chosen is not None and isinstance(site.chosen.owner, Choosing)
        }

        def router(op: Choosing, scores: Floats, best: Indices) -> Indices:
            if op not in starved:
                return best
            # Ranks among the tokens, so that an expert whose scores are always low competes on equal terms.
            ranks = (scores - scores.max(axis=1, keepdims=True)).argsort(axis=0).argsort(axis=0)
            priority = (ranks + len(scores) * starved[op]).astype(np.float32)
            np.put_along_axis(priority, best, -1, axis=1)
            return np.argsort(-priority, axis=1, kind="stable")[:, : op.k].astype(np.int32)

        if any(flags.any() for flags in starved.values()):
            for trace in self.each(
                lambda x: self.model.run(layer, x, weights, router=router, only_inputs=True), streams
            ):
                for site, seen in inputs.items():
                    if site.chosen is not None and site.chosen.owner in starved:
                        seen.extra.append(trace.inputs[site])
