"""The ops that read or write at indices. A negative index counts from the end."""

from collections.abc import Callable
from math import prod

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import OPS, axis_of, choose, fixed, op

_COMBINE = {"none": "set", "add": "sum", "mul": "prod", "min": "min", "max": "max"}

OPS.update(
    Gather=lambda g, x, ids, *, axis=0: g.take(x, ids, axis, wrap=True),
    GatherElements=lambda g, x, ids, *, axis=0: g.take_along_axis(x, ids, axis, wrap=True),
    GatherND=lambda g, x, ids, *, batch_dims=0: g.gather_nd(x, ids, batch_dims=batch_dims, wrap=True),
    NonZero=lambda g, x: g.nonzero(x).T,
)


@op("ScatterND")
def scatter_nd(g: Builder, x: Tensor, ids: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(g, x, updates, reduction, lambda x, new, how: g.scatter_nd(x, ids, new, combine=how, wrap=True))


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    g: Builder, x: Tensor, ids: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(
        g, x, updates, reduction, lambda x, new, how: g.put_along_axis(x, ids, new, axis, combine=how, wrap=True)
    )


def _scatter(
    g: Builder, x: Tensor, updates: Tensor, reduction: str, put: Callable[[Tensor, Tensor, str], Tensor]
) -> Tensor:
    if reduction != "mean":
        return put(x, updates, choose(_COMBINE, reduction, "reduction"))
    wide = x.dtype if x.dtype.kind == "f" else np.int64
    sums = put(g.cast(x, wide), g.cast(updates, wide), "sum")
    counts = put(g.full(x.shape, 1, wide), g.full(updates.shape, 1, wide), "sum")
    return sums / counts if x.dtype.kind == "f" else g.cast(sums // counts, x.dtype)


@op("TensorScatter")
def scatter_steps(
    g: Builder, x: Tensor, steps: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """Writes each row's steps along the axis, from that row's start on."""
    axis = axis_of(axis, x.ndim)
    places = g.arange(steps.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    if starts is not None:
        places = places + g.expand_dims(starts, range(1, x.ndim))
    if choose({"linear": False, "circular": True}, mode, "mode"):
        places = places % x.shape[axis]
    return g.put_along_axis(x, g.broadcast_to(places, steps.shape), steps, axis)


@op("Compress")
def compress(g: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """The condition may be shorter than the axis."""
    return g.take(x.reshape(-1) if axis is None else x, g.nonzero(condition)[:, 0], axis or 0)


@op("OneHot")
def one_hot(g: Builder, ids: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    ids, classes = g.cast(ids, np.int64), g.size(g.cast(depth, np.int64))
    return g.where(g.one_hot(g.where(ids < 0, ids + classes, ids), classes, axis), values[1], values[0])


@op("TopK")
def top_k(
    g: Builder, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return g.top_k(x, k, axis, bool(largest))


@op("ReverseSequence")
def reverse_sequence(g: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    rows = g.moveaxis(x, batch_axis, 0)
    steps, ends = g.arange(x.shape[time_axis]), lengths[:, None]
    sources = g.where(steps < ends, ends - 1 - steps, steps)  # [batch, time]
    return g.moveaxis(g.take(rows, sources, 1, batch_dims=1), 0, batch_axis)


@op("Unique")
def unique(g: Builder, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    if axis is None:
        x = keys = x.reshape(-1)
    else:
        keys = _slice_keys(g, g.moveaxis(x, axis_of(axis, x.ndim), 0))
    distinct, inverse = g.unique(keys)
    if sorted:
        inverse = g.take(g.argsort(g.argsort(distinct)), inverse)
    first = g.segment(g.arange(keys.shape[0]), inverse, distinct.shape[0], "min")
    counts = g.segment(g.full(keys.shape, 1, np.int64), inverse, distinct.shape[0])
    return [g.take(x, first, axis or 0), first, inverse, counts]


def _slice_keys(g: Builder, x: Tensor) -> Tensor:
    """A number for each slice along the first axis, which orders them as a dictionary would."""
    count, width = x.shape[0], fixed(prod(x.shape[1:]), "the size of a slice")
    table = g.reshape(x, (count, width))

    def rank(column: Tensor) -> Tensor:
        return g.searchsorted(g.sort(column), column)

    def refine(index: Tensor, keys: list[Tensor]) -> tuple[bool, list[Tensor], list[Tensor]]:
        return True, [rank(keys[0] * count + rank(g.take(table, index, 1)))], []

    return g.loop(refine, [g.zeros((count,), np.int64)], trips=width)[0][0]
