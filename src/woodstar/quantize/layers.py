"""Runs a model's IR a layer at a time, over many streams of tokens, so that only one layer's weights are in memory.

The ops mean what `compiler.ir` says, so every family works with nothing added. The arithmetic is f32 throughout: the
kernels' 8-bit activations would add more noise than most single tensors' rounding does.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from woodstar.compiler.frontends.llm import import_llm
from woodstar.compiler.ir.composites import GroupedTopK
from woodstar.compiler.ir.core import Entry, Gather, TopK, Weight, block_ops, yielded
from woodstar.compiler.ir.dots import Dot, GroupedDot
from woodstar.compiler.ir.evaluator import Stepper, weight_reader
from woodstar.compiler.ir.interpreter import evaluate_op
from woodstar.compiler.ir.op import Environment, Op
from woodstar.compiler.ir.types import shape_of
from woodstar.families import describe
from woodstar.formats.blocks import Floats, dequantize
from woodstar.formats.checkpoint import Checkpoint, Tensor, layer_of
from woodstar.quantize.texts import Chunks
from woodstar.quantize.workers import Each

Indices = NDArray[np.int32]
Choosing = TopK | GroupedTopK
Router = Callable[[Choosing, Floats, Indices], Indices]  # chooses anew, given the scores and the op's own choice
Weights = Mapping[str, Floats]


@dataclass(frozen=True)
class Site:
    """The input that some matrices share. With `chosen` they are stacks, and that says which experts get each row."""

    x: SSAValue
    chosen: SSAValue | None


@dataclass
class Layer:
    ops: list[Op]
    weights: list[str] = field(default_factory=list)  # those that are needed whole
    tables: list[str] = field(default_factory=list)  # those that are read by row
    sites: dict[Site, list[str]] = field(default_factory=dict)


@dataclass
class Stream:
    """Chunks on their way through the model: the values that later layers will read."""

    values: dict[SSAValue, Any]
    tokens: int

    def copy(self) -> "Stream":
        return replace(self, values=dict(self.values))


@dataclass
class Trace:
    """What a stream showed in a layer: each site's input and choices, and each top-k's choices."""

    inputs: dict[Site, tuple[Floats, Indices | None]] = field(default_factory=dict)
    routes: dict[Choosing, Indices] = field(default_factory=dict)


def _matrices_of(site: Site, values: Mapping[SSAValue, Any], matrices: Tensor) -> Indices | None:
    """A stack with no choice has a matrix for each head."""
    if site.chosen is not None:
        return np.asarray(values[site.chosen])
    return np.indices(values[site.x].shape[:2], np.int32)[1] if len(matrices.shape) == 3 else None


class LayeredModel:
    """`layers` are the model's own, between one for the embedding and one for the output."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        entry = import_llm(describe(checkpoint).build, checkpoint).body.block.first_op
        assert isinstance(entry, Entry)
        self._entry, self._logits = entry, yielded(entry.block)[0]
        self._names = {op.result: op.tensor for op in entry.block.ops if isinstance(op, Weight)}
        ops = [op for op in block_ops(entry.block) if not isinstance(op, Weight)]
        self._last_user = {operand: op for op in ops for operand in op.operands}
        self.layers = [self._layer(run) for run in self._cut(ops)]

    def _cut(self, ops: list[Op]) -> Iterator[list[Op]]:
        """A layer starts at the first op that reads one of its weights."""
        owners = [[layer_of(self._names[x]) for x in op.operands if x in self._names] for op in ops]
        last = max(at for at, numbers in enumerate(owners) if set(numbers) - {None})
        places, current = {}, -1.0
        for at, (op, numbers) in enumerate(zip(ops, owners, strict=True)):
            current = np.inf if at > last and numbers else max([current, *(x for x in numbers if x is not None)])
            places[op] = current
        return (list(run) for _, run in groupby(ops, places.get))

    def _layer(self, ops: list[Op]) -> Layer:
        layer = Layer(ops)
        for op in ops:
            names = layer.tables if self._table_of(op) else layer.weights
            names += [name for x in op.operands if (name := self._names.get(x)) and name not in names]
            if site := self._site_of(op):
                layer.sites.setdefault(site, []).append(self._names[op.operands[1]])
        return layer

    def _table_of(self, op: Op) -> str | None:
        return self._names.get(op.operands[0]) if isinstance(op, Gather) and not op.axis else None

    def _site_of(self, op: Op) -> Site | None:
        if isinstance(op, Dot | GroupedDot) and op.operands[1] in self._names:
            return Site(op.operands[0], op.operands[2] if isinstance(op, GroupedDot) else None)
        return None

    def least_bytes(self, tokens: int) -> int:
        """What the largest of the model's own layers holds, with its matrices' inputs for that many tokens."""

        def values(layer: Layer) -> int:
            widths = (prod(size for size in shape_of(site.x) if isinstance(size, int)) for site in layer.sites)
            return tokens * sum(widths) + sum(prod(self.checkpoint.tensors[name].shape) for name in layer.weights)

        return 4 * max(map(values, self.layers[1:-1]))

    def start(self, chunks: Chunks) -> Stream:
        stepper = Stepper(self._entry, weight_reader(self.checkpoint))
        arguments = stepper.arguments([(stepper.new_sequence(), chunk.tolist(), len(chunk)) for chunk in chunks])
        inputs = len(self._entry.inputs)
        arguments[:inputs] = (np.array(given, np.int32) for given in arguments[:inputs])
        return Stream(dict(zip(self._entry.block.args, arguments, strict=True)), chunks.size)

    def load(self, layer: Layer, each: Each, *, only_inputs: bool = False) -> dict[str, Floats]:
        """With `only_inputs`, for `run` with that, the last site's matrices are left out."""
        unused = [*layer.sites.values()][-1] if only_inputs and layer.sites else []
        names = [name for name in layer.weights if name not in unused]
        return dict(zip(names, each(weight_reader(self.checkpoint), names), strict=True))

    def run(
        self,
        layer: Layer,
        stream: Stream,
        weights: Weights,
        *,
        router: Router = lambda op, scores, best: best,
        change_rows: Callable[[str, Floats], Floats] = lambda name, rows: rows,
        only_inputs: bool = False,
    ) -> Trace:
        """Takes the stream through the layer. With `only_inputs` it stops at the last site, and is of no more use."""
        values, trace = stream.values, Trace()
        environment = Environment(symbols=dict.fromkeys(("tokens", "rows"), stream.tokens))
        for op in layer.ops:
            if site := self._site_of(op):
                trace.inputs[site] = (
                    values[site.x],
                    _matrices_of(site, values, self.checkpoint.tensors[layer.sites[site][0]]),
                )
                if only_inputs and len(trace.inputs) == len(layer.sites):
                    break
            results: Any
            if table := self._table_of(op):
                results = [change_rows(table, self._look_up(table, values[op.operands[1]]))]
            else:
                operands = [weights[self._names[x]] if x in self._names else values[x] for x in op.operands]
                results = evaluate_op(op, environment, operands)
                if isinstance(op, Choosing):
                    chosen = trace.routes[op] = router(op, operands[0], results[1])
                    results = np.take_along_axis(operands[0], chosen, axis=-1), chosen
            for typed, result in zip(op.results, results, strict=True):
                if typed in self._last_user or typed is self._logits:
                    is_wide = isinstance(result, np.ndarray) and result.dtype == np.float64
                    values[typed] = result.astype(np.float32) if is_wide else result
            for operand in op.operands:
                if self._last_user[operand] is op:
                    values.pop(operand, None)
        return trace

    def take_logits(self, stream: Stream) -> Floats:
        """After the last layer: [tokens, outputs]."""
        logits: Floats = stream.values.pop(self._logits)
        return logits

    def _look_up(self, name: str, ids: Indices) -> Floats:
        table = self.checkpoint.tensors[name]
        distinct, places = np.unique(ids, return_inverse=True)
        return dequantize(table.type, np.concatenate([table.read_rows(id, id + 1) for id in distinct.tolist()]))[places]
