"""The ops that work along axes."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.axes import for_axes
from woodstar.compiler.frontends.onnx.table import OPS, Integers, Lowering, axis_of
from woodstar.compiler.ir.sizes import greatest

_Reducer = Callable[[Builder, Tensor, Sequence[int], bool], Tensor]


def _mean(g: Builder, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """ONNX leaves the mean of nothing open. ONNX Runtime's is 0, which an exported EmbeddingBag relies on."""
    count = greatest(prod(x.shape[axis_of(axis, x.ndim)] for axis in axes), 1)
    if x.dtype.kind == "f":
        return g.sum(x, axes, keep) / count
    return g.cast(g.trunc_divide(g.sum(g.cast(x, np.int64), axes, keep), count), x.dtype)


_REDUCERS: dict[str, _Reducer] = {
    "Sum": lambda g, x, axes, keep: g.sum(x, axes, keep),
    "Prod": lambda g, x, axes, keep: g.prod(x, axes, keep),
    "Mean": _mean,
    "Max": lambda g, x, axes, keep: (g.any if x.dtype == np.bool_ else g.max)(x, axes, keep),
    "Min": lambda g, x, axes, keep: (g.all if x.dtype == np.bool_ else g.min)(x, axes, keep),
    "L1": lambda g, x, axes, keep: g.sum(abs(x), axes, keep),
    "L2": lambda g, x, axes, keep: g.cast(g.sqrt(g.sum(x * x, axes, keep)), x.dtype),
    "SumSquare": lambda g, x, axes, keep: g.sum(x * x, axes, keep),
    "LogSum": lambda g, x, axes, keep: g.log(g.sum(x, axes, keep)),
    "LogSumExp": lambda g, x, axes, keep: g.logsumexp(x, axes, keep),
}


def _reduction(reducer: _Reducer) -> Lowering:
    def lower(
        g: Builder, x: Tensor, axes: Integers = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        unnamed = [] if noop_with_empty_axes else list(range(x.ndim))
        return for_axes(g, axes, x.ndim, lambda which: reducer(g, x, which or unnamed, bool(keepdims)))

    return lower


def _search(method: str) -> Lowering:
    def lower(g: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        find: Callable[[Tensor, int, bool], Tensor] = getattr(g, method)
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return -find(g.flip(x, axis), axis, bool(keepdims)) + (x.shape[axis] - 1)

    return lower


def _running(method: str) -> Lowering:
    def lower(g: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        accumulate: Callable[[Tensor, int, bool, bool], Tensor] = getattr(g, method)
        return for_axes(g, axis.reshape(), x.ndim, lambda one: accumulate(x, one[0], bool(exclusive), bool(reverse)))

    return lower


def _distribution(along: Callable[[Builder, Tensor, int], Tensor]) -> Lowering:
    def lower(g: Builder, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return along(g, x, axis_of(-1 if axis is None else axis, x.ndim))
        # Before, it ran over all axes from this one on.
        first = axis_of(1 if axis is None else axis, x.ndim)
        return g.reshape(along(g, g.reshape(x, (*x.shape[:first], prod(x.shape[first:]))), first), x.shape)

    return lower


def _log_softmax(g: Builder, x: Tensor, axis: int) -> Tensor:
    """The largest element's 1 stays out of the sum, where it would round away a logarithm that is close to 0."""
    shifted = x - g.max(x, axis, True)
    is_largest = g.equal(shifted, 0)
    rest = g.sum(g.where(is_largest, 0, g.exp(shifted)), axis, True)
    return shifted - g.log1p(rest + (g.sum(g.cast(is_largest, x.dtype), axis, True) - 1))


OPS.update({f"Reduce{name}": _reduction(reducer) for name, reducer in _REDUCERS.items()})
OPS.update(
    ArgMax=_search("argmax"),
    ArgMin=_search("argmin"),
    CumSum=_running("cumsum"),
    CumProd=_running("cumprod"),
    Softmax=_distribution(lambda g, x, axis: g.softmax(x, axis)),
    LogSoftmax=_distribution(_log_softmax),
    Hardmax=_distribution(lambda g, x, axis: g.cast(g.one_hot(g.argmax(x, axis), x.shape[axis], axis), x.dtype)),
)
