"""What each type would cost each matrix, in KL divergence.

A matrix is really rounded to one type, as it would be in the file, and a short text goes through a model with only
that change. Divergence grows with the squared error, so the other types are predicted from their errors on a sample
of the rows. These probes keep the original's experts: one token that changes expert would drown all the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import Lock

import numpy as np

from woodstar.convert.recipes import is_matrix
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES, BlockType, Bytes, Floats, dequantize
from woodstar.formats.checkpoint import Checkpoint, Tensor
from woodstar.formats.encoding import F32, WRITTEN_TYPES, bits_per_value, round_rows
from woodstar.progress import Bar
from woodstar.quantize.calibration import Calibration
from woodstar.quantize.compensation import Guide
from woodstar.quantize.divergence import probe_divergence
from woodstar.quantize.guides import Guided, Importance, each_piece, round_piece, without_calibration
from woodstar.quantize.layers import Layer, LayeredModel, Router, Stream, Trace, Weights
from woodstar.quantize.texts import Chunks
from woodstar.quantize.workers import Each

Costs = dict[str, dict[str, float]]  # by tensor, and then by type

_SAMPLE_PIECES, _SAMPLE_ROWS = 8, 16  # of a tensor; of a piece


def candidate_types(tensor: Tensor) -> list[BlockType]:
    """The block types that fit its rows and are smaller than it is, and its own type; the smallest first."""
    types = (BLOCK_TYPES[name] for name in WRITTEN_TYPES)
    fitting = (x for x in types if x.block_values > 1 and tensor.shape[-1] % x.block_values == 0)
    return [*(x for x in fitting if bits_per_value(x) < bits_per_value(tensor.type)), tensor.type]


def _probed_type(tensor: Tensor) -> BlockType:
    *smaller, _ = candidate_types(tensor)
    return BLOCK_TYPES["q4_0"] if BLOCK_TYPES["q4_0"] in smaller else smaller[0]


@dataclass
class _Probe:
    name: str
    stream: Stream
    ratios: dict[str, float]  # each type's squared error, over that of the probed type


def measure_costs(
    model: LayeredModel, chunks: Chunks, importance: Importance, calibration: Calibration | None, each: Each
) -> Costs:
    tensors = model.checkpoint.tensors
    wanted = {name for name, x in tensors.items() if is_matrix(name, x) and len(candidate_types(x)) > 1}
    costs: Costs = {name: dict.fromkeys((x.name for x in candidate_types(tensors[name])), 0.0) for name in wanted}
    uses = [len(wanted.intersection(layer.weights + layer.tables)) for layer in model.layers]
    with Bar("Measuring sensitivity", int(np.cumsum(uses).sum()), unit="probes") as bar:
        probing = _Probing(model, chunks, each, bar)
        for layer in model.layers:
            weights = model.load(layer, each)
            guided = calibration.through(layer, weights, wanted) if calibration else []
            others = wanted.intersection(layer.weights).difference(*(x.names for x in guided))
            guided += [without_calibration(name, importance) for name in sorted(others)]
            for probe, divergence in probing.through(layer, weights, guided, [x for x in layer.tables if x in wanted]):
                for type_name, ratio in probe.ratios.items():
                    costs[probe.name][type_name] += divergence * ratio  # a tied table is probed at both ends
    return costs


class _Probing:
    def __init__(self, model: LayeredModel, chunks: Chunks, each: Each, bar: Bar) -> None:
        self._model, self._chunks, self._each, self._bar = model, chunks, each, bar
        self._base = model.start(chunks)
        self._probes: list[_Probe] = []

    def through(
        self, layer: Layer, weights: Weights, guided: list[Guided], tables: list[str]
    ) -> Iterator[tuple[_Probe, float]]:
        """Moves all probes on, and starts one for each matrix and table. The last layer gives their divergences."""
        model, before = self._model, self._base.copy()
        trace = model.run(layer, self._base, weights)
        logits = model.take_logits(self._base) if layer is model.layers[-1] else None
        if logits is not None and not np.isfinite(logits).all():
            raise WoodstarError(f"{model.checkpoint.path} gives logits that are not finite. Get the model again.")

        def advance(probe: _Probe, changed: Weights) -> tuple[_Probe, float]:
            change_rows = _table_changer(model.checkpoint, probe) if not probe.ratios else lambda _, rows: rows
            model.run(layer, probe.stream, {**weights, **changed}, router=_as_in(trace), change_rows=change_rows)
            return probe, 0 if logits is None else probe_divergence(
                logits, model.take_logits(probe.stream), self._chunks
            )

        def run(probes: list[_Probe], changed: Weights) -> Iterator[tuple[_Probe, float]]:
            for found in self._each(lambda x: advance(x, {x.name: changed[x.name]} if changed else {}), probes):
                self._bar.advance()
                if logits is not None:
                    yield found

        self._probes += [_Probe(name, before.copy(), {}) for name in tables]
        yield from run(self._probes, {})
        for group in guided:
            changed, ratios = _round_for_probes(model.checkpoint, group, self._each)
            new = [_Probe(name, before.copy(), ratios[name]) for name in group.names]
            self._probes += new
            yield from run(new, changed)


def _as_in(trace: Trace) -> Router:
    return lambda op, scores, best: trace.routes[op]


def _table_changer(checkpoint: Checkpoint, probe: _Probe) -> Callable[[str, Floats], Floats]:
    """Rounds only the rows that are looked up, and takes the probe's ratios from them."""

    def change_rows(name: str, rows: Floats) -> Floats:
        if name != probe.name:
            return rows
        table = checkpoint.tensors[name]
        rounded = {x: round_rows(x, F32, rows.view(np.uint8)) for x in candidate_types(table)[:-1]}
        probe.ratios = _ratios({x.name: each.error for x, each in rounded.items()}, table)
        return dequantize(_probed_type(table), rounded[_probed_type(table)].blocks)

    return change_rows


def _round_for_probes(checkpoint: Checkpoint, guided: Guided, each: Each) -> tuple[dict[str, Floats], Costs]:
    tensors = checkpoint.tensors
    values = {name: np.empty((tensors[name].rows, tensors[name].shape[-1]), np.float32) for name in guided.names}
    errors: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)  # by tensor, piece and type
    lock = Lock()

    def work(name: str, first: int, rows: Bytes, guide: Guide) -> None:
        tensor, probed = tensors[name], _probed_type(tensors[name])
        values[name][first : first + len(rows)] = dequantize(
            probed, round_piece(checkpoint, name, rows, probed, guide).blocks
        )
        marks = sum(first <= i * tensor.rows // _SAMPLE_PIECES < first + len(rows) for i in range(_SAMPLE_PIECES))
        if marks:
            sample = rows[:: max(1, len(rows) // (marks * _SAMPLE_ROWS))].copy()
            found = {x.name: round_piece(checkpoint, name, sample, x, guide).error for x in candidate_types(tensor)}
            with lock:
                errors[name][first] = found

    list(each_piece(checkpoint, guided, work, each))
    ratios = {}
    for name, pieces in errors.items():
        found = [_ratios(pieces[first], tensors[name]) for first in sorted(pieces)]  # whichever thread came first
        ratios[name] = {type_name: float(np.mean([x[type_name] for x in found])) for type_name in found[0]}
    return {name: array.reshape(tensors[name].shape) for name, array in values.items()}, ratios


def _ratios(errors: dict[str, float], tensor: Tensor) -> dict[str, float]:
    probed = errors[_probed_type(tensor).name]
    return {name: error / probed if probed else float(error > 0) for name, error in errors.items()}
