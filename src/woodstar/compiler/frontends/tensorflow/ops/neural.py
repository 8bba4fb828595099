"""Products, normalisations, convolutions and pooling."""

from collections.abc import Callable, Sequence

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.registry import DType, Outputs, define, known, op

define({"Softmax": lambda g, x: g.softmax(x), "LogSoftmax": lambda g, x: g.log_softmax(x)})


def _cross_entropy(g: Builder, logits: Tensor, labels: Tensor) -> Outputs:
    return {"loss": -g.sum(labels * g.log_softmax(logits), -1), "backprop": g.softmax(logits) - labels}


def _sparse_cross_entropy(g: Builder, logits: Tensor, labels: Tensor) -> Outputs:
    loss = -g.take(g.log_softmax(logits), labels, 1, batch_dims=1)
    return {"loss": loss, "backprop": g.softmax(logits) - g.cast(g.one_hot(labels, logits.shape[1]), logits.dtype)}


def _cross_product(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    g.same_size(a.shape[-1], 3)
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


define({"SoftmaxCrossEntropyWithLogits": _cross_entropy, "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy})
define({"Cross": _cross_product})


def _product(g: Builder, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
    return g.matmul(g.moveaxis(a, -1, -2) if flip_a else a, g.moveaxis(b, -1, -2) if flip_b else b)


@op("MatMul", "SparseMatMul")
def _matmul(g: Builder, a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return _product(g, a, b, transpose_a, transpose_b)


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(
    g: Builder, a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Tensor:
    dtype = a.dtype if Tout is None else Tout
    return _product(g, g.cast(a, dtype), g.cast(b, dtype), adj_x, adj_y)


@op("Einsum", "XlaEinsum")
def _einsum(g: Builder, *inputs: Tensor, equation: bytes) -> Tensor:
    return g.einsum(equation.decode(), *inputs)


def _by_channel(g: Builder, values: Tensor, x: Tensor, data_format: bytes) -> Tensor:
    """A vector, shaped to broadcast along x's channels."""
    first = data_format.startswith(b"NC")
    values = g.ensure_shape(values, [x.shape[1 if first else -1]])
    return g.reshape(values, values.shape + (1,) * (x.ndim - 2)) if first else values


@op("BiasAdd", "BiasAddV1")
def _bias_add(g: Builder, x: Tensor, bias: Tensor, *, data_format: bytes = b"NHWC") -> Tensor:
    return x + _by_channel(g, bias, x, data_format)


@op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: bytes = b"NHWC",
    is_training: bool = True,
) -> Outputs:
    """Keras's layer normalisation is this op in training mode. The statistics that it also returns are left out."""
    if is_training:
        axes = [axis for axis in range(x.ndim) if axis != (1 if data_format.startswith(b"NC") else x.ndim - 1)]
        mean = g.mean(x, axes, keepdims=True)
        variance = g.mean(g.square(x - mean), axes, keepdims=True)
    else:
        mean, variance = _by_channel(g, mean, x, data_format), _by_channel(g, variance, x, data_format)
    factor = _by_channel(g, scale, x, data_format) * g.rsqrt(variance + epsilon)
    return {"y": (x - mean) * factor + _by_channel(g, offset, x, data_format)}


@op("LRN")
def _local_norm(
    g: Builder, x: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    squares = g.pad(g.square(x), [(0, 0)] * 3 + [(depth_radius, depth_radius)])
    return x / (bias + alpha * g.sum(g.windows(squares, 3, 2 * depth_radius + 1), -1)) ** beta


def _patches(
    g: Builder,
    x: Tensor,
    window: Sequence[Size],
    strides: Sequence[int],
    padding: bytes,
    explicit: Sequence[int] = (),
    dilations: Sequence[int] = (1, 1, 1, 1),
    fill: float = 0,
) -> Tensor:
    """[n, h, w, c] -> [n, rows, window's height, columns, window's width, c]. Settings have an item for each axis."""
    for axis in 2, 1:
        size, step, reach = x.shape[axis], strides[axis], (window[axis] - 1) * dilations[axis] + 1
        amounts: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
        if padding == b"SAME":
            total = reach - 1 if step == 1 else g.size(g.maximum(reach - 1 - (size - 1) % step, 0))
            amounts[axis] = total // 2, total - total // 2
        elif padding == b"EXPLICIT":
            amounts[axis] = explicit[2 * axis], explicit[2 * axis + 1]
        x = g.windows(g.pad(x, amounts, fill), axis, window[axis], step, dilations[axis])
    return x


def _require_channels_last(data_format: bytes, window: Sequence[int] = (1,)) -> None:
    if data_format != b"NHWC" or (window[0], window[-1]) != (1, 1):
        raise Unsupported("only windows over the height and width of NHWC are supported")


def _convolution(depthwise: bool) -> Callable[..., Tensor]:
    def convolve(
        g: Builder,
        x: Tensor,
        kernel: Tensor,
        *,
        strides: list[int],
        padding: bytes,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (1, 1, 1, 1),
        data_format: bytes = b"NHWC",
    ) -> Tensor:
        _require_channels_last(data_format)
        patches = _patches(g, x, [1, *kernel.shape[:2], 1], strides, padding, explicit_paddings, dilations)
        groups = x.shape[3] if depthwise else x.shape[3] // kernel.shape[2]
        if groups == 1:
            return g.einsum("nhiwjc,ijco->nhwo", patches, kernel)
        if depthwise:
            y = g.einsum("nhiwjg,ijgo->nhwgo", patches, kernel)
        else:
            patches = g.reshape(patches, [*patches.shape[:5], groups, kernel.shape[2]])
            y = g.einsum("nhiwjgc,ijcgo->nhwgo", patches, g.reshape(kernel, [*kernel.shape[:3], groups, -1]))
        return g.reshape(y, [*y.shape[:3], y.shape[3] * y.shape[4]])

    return convolve


define({"Conv2D": _convolution(depthwise=False), "DepthwiseConv2dNative": _convolution(depthwise=True)})


@op("ExtractImagePatches")
def _extract_patches(
    g: Builder, x: Tensor, *, ksizes: list[int], strides: list[int], rates: list[int], padding: bytes
) -> Tensor:
    patches = g.moveaxis(_patches(g, x, ksizes, strides, padding, dilations=rates), 2, 3)
    return g.reshape(patches, [*patches.shape[:3], ksizes[1] * ksizes[2] * x.shape[3]])


@op("MaxPool")
def _max_pool(
    g: Builder,
    x: Tensor,
    *,
    ksize: list[int],
    strides: list[int],
    padding: bytes,
    explicit_paddings: Sequence[int] = (),
    data_format: bytes = b"NHWC",
) -> Tensor:
    _require_channels_last(data_format, ksize)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return g.max(_patches(g, x, ksize, strides, padding, explicit_paddings, fill=lowest), [2, 4])


@op("MaxPoolV2")
def _max_pool_by_inputs(
    g: Builder, x: Tensor, ksize: Tensor, strides: Tensor, *, padding: bytes, data_format: bytes = b"NHWC"
) -> Tensor:
    window, steps = known(ksize, "window"), known(strides, "strides")
    return _max_pool(g, x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@op("AvgPool")
def _average_pool(
    g: Builder, x: Tensor, *, ksize: list[int], strides: list[int], padding: bytes, data_format: bytes = b"NHWC"
) -> Tensor:
    """Padding does not count."""
    _require_channels_last(data_format, ksize)
    ones = g.full([1, *x.shape[1:3], 1], 1, x.dtype)
    total, count = (g.sum(_patches(g, y, ksize, strides, padding), [2, 4]) for y in (x, ones))
    return total / count


@op("SpaceToBatchND")
def _space_to_batch(g: Builder, x: Tensor, block: Tensor, amounts: Tensor) -> Tensor:
    """With its inverse, this is how TensorFlow dilates a convolution."""
    sizes = g.sizes(g.reshape(amounts, [-1]))
    for i, step in reversed(list(enumerate(known(block, "block shape")))):
        x = g.pad(x, [(sizes[2 * i], sizes[2 * i + 1]) if axis == i + 1 else (0, 0) for axis in range(x.ndim)])
        before, count, after = x.shape[: i + 1], x.shape[i + 1] // step, x.shape[i + 2 :]
        x = g.moveaxis(g.reshape(x, [*before, count, step, *after]), i + 2, 0)
        x = g.reshape(x, [step * before[0], *before[1:], count, *after])
    return x


@op("BatchToSpaceND")
def _batch_to_space(g: Builder, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    sizes = g.sizes(g.reshape(crops, [-1]))
    for i, step in enumerate(known(block, "block shape")):
        x = g.moveaxis(g.reshape(x, [step, x.shape[0] // step, *x.shape[1:]]), 0, i + 2)
        x = g.reshape(x, [*x.shape[: i + 1], x.shape[i + 1] * step, *x.shape[i + 3 :]])
        x = g.narrow(x, i + 1, sizes[2 * i], x.shape[i + 1] - sizes[2 * i] - sizes[2 * i + 1])
    return x


@op("DepthToSpace")
def _depth_to_space(g: Builder, x: Tensor, *, block_size: int, data_format: bytes = b"NHWC") -> Tensor:
    _require_channels_last(data_format)
    batch, rows, columns, depth = *x.shape[:3], x.shape[3] // block_size**2
    blocks = g.moveaxis(g.reshape(x, [batch, rows, columns, block_size, block_size, depth]), 3, 2)
    return g.reshape(blocks, [batch, rows * block_size, columns * block_size, depth])


@op("SpaceToDepth")
def _space_to_depth(g: Builder, x: Tensor, *, block_size: int, data_format: bytes = b"NHWC") -> Tensor:
    _require_channels_last(data_format)
    batch, rows, columns, depth = x.shape[0], x.shape[1] // block_size, x.shape[2] // block_size, x.shape[3]
    blocks = g.moveaxis(g.reshape(x, [batch, rows, block_size, columns, block_size, depth]), 2, 3)
    return g.reshape(blocks, [batch, rows, columns, block_size**2 * depth])
