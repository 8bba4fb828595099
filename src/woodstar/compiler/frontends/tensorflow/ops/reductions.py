"""Reductions along axes, over segments and into bins."""

from collections.abc import Callable

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.tensorflow.registry import INT32, INT64, DType, define, known_axes, known_axis, op


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(g: Builder, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return function(g, x, known_axes(axes), keep_dims)

    return reduce


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scan(g: Builder, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return function(g, x, known_axis(axis), exclusive, reverse)

    return scan


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def position(g: Builder, x: Tensor, axis: Tensor, *, output_type: DType = INT64) -> Tensor:
        return g.cast(function(g, x, known_axis(axis)), output_type)

    return position


def _cumulative_logsumexp(g: Builder, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    x = g.moveaxis(x, axis, -1)
    places = g.arange(x.shape[-1])
    behind = places - places[:, None] if reverse else places[:, None] - places
    return g.moveaxis(g.logsumexp(g.where(behind >= int(exclusive), x[..., None, :], -np.inf), -1), -1, axis)


def _norm(g: Builder, x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return g.cast(g.sqrt(g.sum(g.square(x), axes, keep)), x.dtype)


def _sorted_segments(combine: str) -> Callable[..., Tensor]:
    """There are as many segments as the last id needs, and an empty one is 0, or 1 for a product."""
    return lambda g, x, ids: g.segment(x, ids, None, combine, empty=0 if combine in ("min", "max") else None)


def _counted_segments(combine: str) -> Callable[..., Tensor]:
    return lambda g, x, ids, count: g.segment(x, ids, count, combine)


def _sparse_segments(combine: str) -> Callable[..., Tensor]:
    return lambda g, x, rows, ids, count=None: g.segment(g.take(x, rows), ids, count, combine)


define(
    {name: _reduction(getattr(Builder, name.lower())) for name in ("Sum", "Prod", "Max", "Min", "Mean", "Any", "All")}
)
define({name: _scan(getattr(Builder, name.lower())) for name in ("Cumsum", "Cumprod")})
define({name: _position(getattr(Builder, name.lower())) for name in ("ArgMax", "ArgMin")})
define({"CumulativeLogsumexp": _scan(_cumulative_logsumexp)})
define({"EuclideanNorm": _reduction(_norm), "L2Loss": lambda g, x: g.sum(g.square(x)) / 2})
define({f"Segment{kind}": _sorted_segments(kind.lower()) for kind in ("Sum", "Mean", "Prod", "Min", "Max")})
for kind in "Sum", "Prod", "Min", "Max":
    define({f"UnsortedSegment{kind} Segment{kind}V2": _counted_segments(kind.lower())})
for kind in "Sum", "Mean", "SqrtN":
    define({f"SparseSegment{kind} SparseSegment{kind}WithNumSegments": _sparse_segments(kind.lower())})


def count_in_bins(
    g: Builder, values: Tensor, row_ids: Tensor | None, rows: Size, size: Tensor, weights: Tensor, binary: bool
) -> Tensor:
    """[rows, size], or [size] without row ids. Values beyond the last bin are dropped; empty weights stand for 1."""
    bins, ids = g.size(size), g.cast(values, np.int64)
    g.check(ids >= 0, "The value {} is negative, so it has no bin.", ids)
    places = g.where(ids < bins, ids if row_ids is None else row_ids * bins + ids, -1)
    amounts = (
        g.full(places.shape, 1, weights.dtype) if binary or weights.size == 0 else g.reshape(weights, places.shape)
    )
    counts = g.segment(amounts, places, rows * bins, "max" if binary else "sum", empty=0)
    return counts if row_ids is None else g.reshape(counts, [rows, bins])


@op("Bincount")
def _bincount(g: Builder, x: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return count_in_bins(g, g.reshape(x, [-1]), None, 1, size, weights, False)


@op("DenseBincount")
def _dense_bincount(g: Builder, x: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    if x.ndim < 2:
        return count_in_bins(g, g.reshape(x, [-1]), None, 1, size, weights, binary_output)
    return count_in_bins(g, x, g.arange(x.shape[0])[:, None], x.shape[0], size, weights, binary_output)


@op("HistogramFixedWidth")
def _histogram(g: Builder, x: Tensor, limits: Tensor, bins: Tensor, *, dtype: DType = INT32) -> Tensor:
    """A value beyond the limits counts in the nearest bin."""
    g.check(limits[0] < limits[1], "A histogram's range is empty.")
    g.check(~g.isnan(x), "A histogram has no bin for NaN.")
    step = g.cast(limits[1] - limits[0], np.float64) / bins
    places = g.minimum(g.cast(g.maximum(x, limits[0]) - limits[0], np.float64) / step, bins - 1)
    return g.segment(g.full(x.shape, 1, dtype), g.cast(places, np.int64), bins)
