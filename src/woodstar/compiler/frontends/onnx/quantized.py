"""Linear quantization, as ONNX Runtime's tools leave it in a model."""

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import axis_of, op
from woodstar.compiler.frontends.onnx.tensors import dtype_of


def _spread(g: Builder, x: Tensor, values: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, which is one for all, one for each index of `axis`, or one for each block along it."""
    if block_size:
        return g.take(values, g.arange(x.shape[axis]) // block_size, axis)
    if values.size == 1:
        return values.reshape()
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis_of(axis, x.ndim)))


@op("QuantizeLinear")
def quantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    codes = g.round(g.cast(x, scale.dtype) / _spread(g, x, scale, axis, block_size))
    if zero is None:
        return g.cast(codes, dtype_of(output_dtype) if output_dtype else np.uint8)
    return g.cast(codes + g.cast(_spread(g, x, zero, axis, block_size), codes.dtype), zero.dtype)  # which saturates


@op("DequantizeLinear")
def dequantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    codes = g.cast(x, dtype)
    if zero is not None:
        codes = codes - g.cast(_spread(g, x, zero, axis, block_size), dtype)
    return codes * g.cast(_spread(g, x, scale, axis, block_size), dtype)


@op("DynamicQuantizeLinear")
def quantize_by_range(g: Builder, x: Tensor) -> list[Tensor]:
    low, high = g.minimum(g.min(x), 0), g.maximum(g.max(x), 0)
    scale = g.where(high > low, (high - low) / 255, 1)
    zero = g.cast(g.round(-low / scale), np.uint8)
    return [quantize(g, x, scale, zero), scale, zero]


@op("MatMulInteger")
def multiply_codes(
    g: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a, b = g.cast(a, np.int32), g.cast(b, np.int32)
    if a_zero is not None:  # a vector has one for each row
        a = a - g.cast(a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero, np.int32)
    return a @ (b if b_zero is None else b - g.cast(b_zero, np.int32))
