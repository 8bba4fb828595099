"""Convolution and pooling, over x [batch, channels, *places]."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.onnx.layers import per_channel
from woodstar.compiler.frontends.onnx.table import OPS, choose, fixed, op

Numbers = Sequence[int]

OPS.update(
    GlobalAveragePool=lambda g, x: g.mean(x, list(range(2, x.ndim)), True),
    GlobalMaxPool=lambda g, x: g.max(x, list(range(2, x.ndim)), True),
    GlobalLpPool=lambda g, x, *, p=2: g.sum(abs(x) ** p, list(range(2, x.ndim)), True) ** (1 / p),
)


@dataclass(frozen=True)
class _Axis:
    """`overhang` is what `ceil_mode` adds after the padding, for a last window that would not fit."""

    size: int
    stride: int
    dilation: int
    before: Size
    after: Size
    overhang: Size


def _axes(
    g: Builder,
    x: Tensor,
    kernel: Numbers,
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: str,
    ceil: int,
) -> list[_Axis]:
    choose(dict.fromkeys(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")), auto_pad, "padding")
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    ones = [1] * rank
    axes = []
    before: Size
    after: Size
    overhang: Size
    for length, size, stride, dilation, before, after in zip(
        x.shape[2:], kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:], strict=True
    ):
        span, overhang = (size - 1) * dilation + 1, 0
        if auto_pad.startswith("SAME"):
            total = g.size(g.maximum(((length + stride - 1) // stride - 1) * stride + span - length, 0))
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        elif ceil:
            room = length + before + after - span
            # No window starts in the padding after the end.
            last = g.minimum((room + stride - 1) // stride, (length + before - 1) // stride)
            overhang = g.size(g.maximum(last * stride - room, 0))
        axes.append(_Axis(size, stride, dilation, before, after, overhang))
    return axes


def _patches(g: Builder, x: Tensor, axes: Sequence[_Axis], padding: Any, overhang: Any) -> Tensor:
    """[batch, channels, *windows, the values of a window]"""
    x = g.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)], padding)
    x = g.pad(x, [(0, 0), (0, 0), *((0, axis.overhang) for axis in axes)], overhang)
    for index, axis in enumerate(axes):
        x = g.moveaxis(g.windows(x, 2 + index, axis.size, axis.stride, axis.dilation), 3 + index, -1)
    return g.reshape(x, (*x.shape[: 2 + len(axes)], prod(axis.size for axis in axes)))


@op("Conv")
def convolve(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    group: int = 1,
    kernel_shape: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Tensor:
    kernel = [fixed(size, "the kernel's shape") for size in weight.shape[2:]]
    patches = _patches(g, x, _axes(g, x, kernel, strides, dilations, pads, auto_pad, 0), 0, 0)
    patches = g.moveaxis(patches, 1, -2)  # [batch, *windows, channels, values]
    places, depth, filters = patches.shape[:-2], prod(weight.shape[1:]), weight.shape[0]
    if group == 1:
        y = g.reshape(patches, (*places, depth)) @ g.reshape(weight, (filters, depth)).T
    else:
        grouped = g.reshape(weight, (group, filters // group, depth))
        y = g.einsum("pgd,gfd->pgf", g.reshape(patches, (prod(places), group, depth)), grouped)
    y = g.moveaxis(g.reshape(y, (*places, filters)), -1, 1)
    return y if bias is None else y + per_channel(y, bias)


@op("MaxPool")
def max_pool(
    g: Builder,
    x: Tensor,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    storage_order: int = 0,
    strides: Numbers = (),
    outputs: int,
) -> list[Tensor]:
    axes = _axes(g, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    patches = _patches(g, x, axes, lowest, lowest)
    if outputs == 1:
        return [g.max(patches, -1)]
    order = [0, 1, *(range(x.ndim - 1, 1, -1) if storage_order else range(2, x.ndim))]
    places = g.transpose(g.reshape(g.arange(x.size), [x.shape[axis] for axis in order]), order)
    chosen = g.take_along_axis(_patches(g, places, axes, -1, -1), g.argmax(patches, -1, True), -1)
    return [g.max(patches, -1), chosen[..., 0]]


@op("LpPool")
def lp_pool(
    g: Builder,
    x: Tensor,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = (),
    p: int = 2,
    pads: Numbers = (),
    strides: Numbers = (),
) -> Tensor:
    axes = _axes(g, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return g.sum(_patches(g, abs(x) ** p, axes, 0, 0), -1) ** (1 / p)


@op("AveragePool")
def average_pool(
    g: Builder,
    x: Tensor,
    *,
    kernel_shape: Numbers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> Tensor:
    axes = _axes(g, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    counted = _patches(g, g.full((1, 1, *x.shape[2:]), 1, x.dtype), axes, count_include_pad, 0)
    return g.sum(_patches(g, x, axes, 0, 0), -1) / g.sum(counted, -1)
