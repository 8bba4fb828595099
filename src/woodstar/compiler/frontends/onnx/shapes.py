"""Constants, and the ops that rearrange values."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from woodstar.compiler.builder import Builder, Size, Tensor, piece_count
from woodstar.compiler.frontends.onnx.axes import axis_marks, by_axis, for_axes
from woodstar.compiler.frontends.onnx.table import OPS, Integers, axis_of, choose, fixed, is_known, known, op
from woodstar.compiler.frontends.onnx.tensors import dtype_of
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.ir.sizes import bounds, greatest, is_negative, least

_BEYOND = np.iinfo(np.int64).max

OPS.update(
    Identity=lambda g, x: x,
    Shape=lambda g, x, *, start=0, end=None: g.shape(x)[start:end],
    Size=lambda g, x: g.prod(g.shape(x)),
    Transpose=lambda g, x, *, perm=None: g.transpose(x, perm),
    Concat=lambda g, x, *rest, axis: g.concat([x, *rest], axis),
    Tile=lambda g, x, repeats: g.tile(x, g.sizes(repeats)),
    Expand=lambda g, x, shape: g.broadcast_to(x, g.broadcast_shapes(x.shape, g.sizes(shape), checked=True)),
    Unsqueeze=lambda g, x, axes: for_axes(
        g, axes, x.ndim + fixed(_count(axes), "the number of its axes"), lambda which: g.expand_dims(x, which)
    ),
    Squeeze=lambda g, x, axes=(): for_axes(g, axes, x.ndim, lambda which: g.squeeze(x, which or None)),
    # `stash_type` matters only to 16-bit floats.
    Range=lambda g, start, limit, delta, *, stash_type=1: g.arange(
        start.reshape(), limit.reshape(), delta.reshape(), start.dtype
    ),
)


@op("com.microsoft.Range")
def older_range(g: Builder, start: Tensor, limit: Tensor, delta: Tensor | int = 1) -> Tensor:
    """tf2onnx still writes it in places."""
    return g.arange(start, limit, delta, start.dtype)


@op("Constant")
def constant(
    g: Builder,
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    forms = ((value_float, value_floats), (value_int, value_ints), (value_string, value_strings))
    for (one, many), dtype in zip(forms, ("float32", "int64", "object"), strict=True):
        if one is not None or many is not None:
            return g.constant(many if one is None else one, dtype)
    if value is None:
        raise Unsupported("it has no value")
    return value


@op("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Tensor, *, value: NDArray[Any] | None = None) -> Tensor:
    return g.zeros(shape) if value is None else g.full(shape, value.reshape(()), value.dtype)


@op("EyeLike")
def eye_like(g: Builder, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return g.cast(g.equal(_diagonals(g, x), k), x.dtype if dtype is None else dtype_of(dtype))


@op("Trilu")
def triangle(g: Builder, x: Tensor, k: Tensor | int = 0, *, upper: int = 1) -> Tensor:
    diagonals = _diagonals(g, x)
    return g.where(diagonals >= k if upper else diagonals <= k, x, g.zeros((), x.dtype))


def _diagonals(g: Builder, x: Tensor) -> Tensor:
    """For each place of the last two axes, how far it is to the right of the main diagonal."""
    rows, columns = x.shape[-2:]
    return g.arange(columns) - g.arange(rows)[:, None]


@op("Reshape")
def reshape(g: Builder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = list(g.sizes(shape))
    if not allowzero:  # a 0 keeps the input's size
        for axis, (size, kept) in enumerate(zip(sizes, x.shape, strict=False)):
            # A size that comes from other shapes means itself, also in an empty batch.
            if size == 0 or bounds(size)[0] < 0:
                sizes[axis] = size + is_negative(greatest(size, -size) - 1) * kept
    return g.reshape(x, sizes)


@op("Flatten")
def flatten(g: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return g.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@op("Split")
def split(
    g: Builder, x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    if isinstance(split, Tensor):
        return g.split(x, g.sizes(split), axis)
    if split is not None or not num_outputs:
        return g.split(x, outputs if split is None else split, axis)
    # The last part is the one that may be shorter.
    whole = x.shape[axis_of(axis, x.ndim)]
    part = (whole + num_outputs - 1) // num_outputs
    return g.split(x, [part] * (piece_count(num_outputs) - 1) + [whole - part * (num_outputs - 1)], axis)


@op("Slice")
def slice_(
    g: Builder, x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    # Bounds that are themselves slices of a tensor have no fixed number. Any but one then fails the run.
    if axes is None:
        axes = list(range(count if isinstance(count := _count(starts), int) else 1))
    if not is_known(axes) or not is_known(steps):
        return _slice_by_request(g, x, starts, ends, axis_marks(g, axes, x.ndim), steps)
    which = known(axes, "axes")
    begins, stops = (
        _sizes(g, g.reshape(each, (len(which),)) if isinstance(each, Tensor) else each) for each in (starts, ends)
    )
    strides = [1] * len(which) if steps is None else known(steps, "steps")
    for axis, start, stop, step in zip(which, begins, stops, strides, strict=True):
        if step < 0 and start != -1:  # unlike NumPy's, a start before the first place is the first place
            start = greatest(start, -x.shape[axis_of(axis, x.ndim)])
        x = g.slice(x, axis, start, stop, step)
    return x


def _slice_by_request(
    g: Builder, x: Tensor, starts: Integers, ends: Integers, marks: Tensor, steps: Integers | None
) -> Tensor:
    sizes = g.shape(x)
    strides = g.full((x.ndim,), 1) if steps is None else by_axis(g, marks, steps, 1)
    back = g.cast(strides < 0, np.int64)
    begins, stops = (
        g.clip(g.where(bound < 0, bound + sizes, bound), lowest, sizes - back)
        for bound, lowest in ((by_axis(g, marks, starts, 0), 0), (by_axis(g, marks, ends, _BEYOND), -back))
    )
    for axis in range(x.ndim):
        x = g.take(x, g.arange(begins[axis], stops[axis], g.clip(strides, -sizes - 1, sizes + 1)[axis]), axis)
    return x


@op("Pad")
def pad(
    g: Builder,
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    if axes is not None and not is_known(axes):
        marks = axis_marks(g, axes, x.ndim)
        pads, axes = g.concat([by_axis(g, marks, side, 0) for side in g.split(pads, 2)]), None
    amounts = _sizes(g, pads)
    which = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in known(axes, "axes")]
    given = dict(zip(which, zip(amounts[: len(which)], amounts[len(which) :], strict=True), strict=True))
    choose(dict.fromkeys(("constant", "reflect", "edge", "wrap")), mode, "mode")
    filler = value.reshape() if isinstance(value, Tensor) else value or 0
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":  # a negative width at one end may cut into what the other adds
        x = g.pad(x, [[greatest(width, 0) for width in pair] for pair in widths], filler)
        widths = [(least(before, 0), least(after, 0)) for before, after in widths]
    return g.pad(x, widths, filler, mode)


def _count(numbers: Integers) -> Size:
    return numbers.size if isinstance(numbers, Tensor) else int(np.size(numbers))


def _sizes(g: Builder, numbers: Integers) -> Sequence[Size]:
    return g.sizes(numbers) if isinstance(numbers, Tensor) else known(numbers, "bounds")


@op("Dropout")
def dropout(
    g: Builder, x: Tensor, ratio: Tensor | float = 0.5, training: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training is not None:
        g.check(~training | g.equal(ratio, 0), "Dropout is in training mode, whose results are random.")
    return [x, g.full(x.shape, True, np.bool_)]
