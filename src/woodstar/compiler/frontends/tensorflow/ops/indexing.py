"""Ops that pick or place elements by their indices, and those that search and sort."""

from collections.abc import Callable

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.registry import INT32, DType, Outputs, define, known_axes, known_axis, op


def count_ids(g: Builder, ids: Tensor, count: Size, dtype: DType) -> Tensor:
    return g.segment(g.full(ids.shape, 1, dtype), ids, count)


@op("Gather", "GatherV2", "ResourceGather")
def _gather(g: Builder, x: Tensor, ids: Tensor, axis: Tensor | None = None, *, batch_dims: int = 0) -> Tensor:
    batch_dims += ids.ndim if batch_dims < 0 else 0
    return g.take(x, ids, batch_dims if axis is None else known_axis(axis), batch_dims=batch_dims)


@op("GatherNd", "ResourceGatherNd")
def _gather_nd(g: Builder, x: Tensor, indices: Tensor, *, bad_indices_policy: bytes = b"") -> Tensor:
    _require_checked(bad_indices_policy)
    return g.gather_nd(x, indices)


def _require_checked(policy: bytes) -> None:
    if policy == b"IGNORE":
        raise Unsupported("ignoring bad indices is not supported")


def _scatter(combine: str, sign: int = 1) -> Callable[..., Tensor]:
    def scatter(g: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: bytes = b"") -> Tensor:
        _require_checked(bad_indices_policy)
        indices = indices[:, None] if indices.ndim == 1 else indices
        return g.scatter_nd(x, indices, updates if sign > 0 else -updates, combine=combine)

    return scatter


@op("ScatterNd")
def _scatter_nd(g: Builder, indices: Tensor, x: Tensor, shape: Tensor, *, bad_indices_policy: bytes = b"") -> Tensor:
    scatter = _scatter("max" if x.dtype == bool else "sum")
    return scatter(g, g.zeros(shape, x.dtype), indices, x, bad_indices_policy=bad_indices_policy)


define(
    {
        "TensorScatterUpdate": _scatter("set"),
        "TensorScatterAdd": _scatter("sum"),
        "TensorScatterSub": _scatter("sum", -1),
        "TensorScatterMin": _scatter("min"),
        "TensorScatterMax": _scatter("max"),
        "Where": lambda g, x: g.nonzero(x),
    }
)


@op("OneHot")
def _one_hot(g: Builder, ids: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    return g.where(g.one_hot(ids, depth, axis), on, off)


@op("DynamicPartition")
def _partition(g: Builder, x: Tensor, parts: Tensor, *, num_partitions: int) -> list[Tensor]:
    return g.partition(x, parts, num_partitions)


@op("DynamicStitch", "ParallelDynamicStitch")
def _stitch(g: Builder, *inputs: Tensor) -> Tensor:
    return g.stitch(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :])


@op("Unique", "UniqueV2")
def _unique(g: Builder, x: Tensor, axis: Tensor | None = None, *, out_idx: DType = INT32) -> Outputs:
    if x.ndim != 1 or (axis is not None and known_axes(axis) not in ([], [0], [-1])):
        raise Unsupported("only a vector's elements can be made unique")
    values, inverse = g.unique(x)
    return {"y": values, "idx": g.cast(inverse, out_idx)}


@op("UniqueWithCounts", "UniqueWithCountsV2")
def _unique_with_counts(g: Builder, x: Tensor, axis: Tensor | None = None, *, out_idx: DType = INT32) -> Outputs:
    found = _unique(g, x, axis, out_idx=out_idx)
    return found | {"count": count_ids(g, found["idx"], found["y"].size, out_idx)}


@op("ListDiff")
def _list_difference(g: Builder, x: Tensor, y: Tensor, *, out_idx: DType = INT32) -> Outputs:
    """With y in front, an element is in y if it is numbered below y's count of distinct elements."""
    numbers = g.narrow(g.unique(g.concat([y, x]))[1], 0, y.size, x.size)
    kept = g.nonzero(numbers >= g.unique(y)[0].size)[:, 0]
    return {"out": g.take(x, kept), "idx": g.cast(kept, out_idx)}


@op("TopKV2")
def _top_k(g: Builder, x: Tensor, k: Tensor, *, index_type: DType = INT32) -> Outputs:
    values, indices = g.top_k(x, k)
    return {"values": values, "indices": g.cast(indices, index_type)}


@op("ApproxTopK")
def _approximate_top_k(
    g: Builder,
    x: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    is_max_k: bool = True,
    aggregate_to_topk: bool = True,
) -> Outputs:
    """It is exact, as XLA's is on a CPU."""
    if not aggregate_to_topk:
        raise Unsupported("aggregate_to_topk must be true")
    values, indices = g.top_k(x, k, reduction_dimension, is_max_k)
    return {"values": values, "indices": g.cast(indices, np.int32)}


@op("NthElement")
def _nth_element(g: Builder, x: Tensor, n: Tensor, *, reverse: bool = False) -> Tensor:
    return g.take(g.sort(x, -1, reverse), n, -1)


@op("InTopKV2")
def _in_top_k(g: Builder, scores: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    valid = (targets >= 0) & (targets < scores.shape[1])
    own = g.take(scores, g.where(valid, targets, 0), 1, batch_dims=1)
    better = g.sum(g.cast(scores > own[:, None], k.dtype), 1)
    return valid & g.all(g.isfinite(scores), 1) & (better < k)


@op("LowerBound")
def _lower_bound(g: Builder, ordered: Tensor, x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return g.cast(g.searchsorted(ordered, x, "left"), out_type)


@op("UpperBound")
def _upper_bound(g: Builder, ordered: Tensor, x: Tensor, *, out_type: DType = INT32) -> Tensor:
    return g.cast(g.searchsorted(ordered, x, "right"), out_type)


@op("ReverseSequence")
def _reverse_sequence(g: Builder, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    order = [batch_dim, seq_dim, *(axis for axis in range(x.ndim) if axis not in (batch_dim, seq_dim))]
    steps, lengths = g.arange(x.shape[seq_dim]), g.cast(lengths, np.int64)[:, None]
    g.check(lengths >= 0, "A sequence's length is {}, but can't be negative.", lengths)
    picked = g.take(g.transpose(x, order), g.where(steps < lengths, lengths - 1 - steps, steps), 1, batch_dims=1)
    return g.transpose(picked, np.argsort(order).tolist())


@op("UnravelIndex")
def _unravel(g: Builder, indices: Tensor, sizes: Tensor) -> Tensor:
    g.check((indices >= 0) & (indices < g.prod(sizes)), "The index {} is out of range.", indices)
    sizes = g.reshape(sizes, sizes.shape + (1,) * indices.ndim)
    return indices // g.cumprod(sizes, 0, exclusive=True, reverse=True) % sizes
