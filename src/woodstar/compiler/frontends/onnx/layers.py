"""Matrix products and normalisations."""

from collections.abc import Sequence

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import OPS, axis_of, op
from woodstar.compiler.frontends.problems import Unsupported

OPS.update(
    MatMul=lambda g, a, b: a @ b,
    Einsum=lambda g, x, *rest, equation: g.einsum(equation, x, *rest),
)


@op("Gemm")
def gemm(
    g: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = (g.moveaxis(a, -1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return g.cast(y, a.dtype)


def per_channel(x: Tensor, values: Tensor) -> Tensor:
    """Shaped to broadcast along x's second axis."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _moments(g: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = g.mean(x, axes, True)
    return mean, g.mean(g.square(x - mean), axes, True)


@op("BatchNormalization")
def batch_norm(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    running = []
    if training_mode:
        seen = [moment.reshape(-1) for moment in _moments(g, x, [0, *range(2, x.ndim)])]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen, strict=True)]
        mean, variance = seen
    gain = scale * g.rsqrt(variance + epsilon)
    return [g.cast((x - per_channel(x, mean)) * per_channel(x, gain) + per_channel(x, bias), x.dtype), *running]


@op("InstanceNormalization")
def instance_norm(g: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    mean, variance = _moments(g, x, list(range(2, x.ndim)))
    return (x - mean) * g.rsqrt(variance + epsilon) * per_channel(x, scale) + per_channel(x, bias)


@op("LayerNormalization")
def layer_norm(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    mean, variance = _moments(g, x, list(range(axis_of(axis, x.ndim), x.ndim)))
    inverse = g.rsqrt(variance + epsilon)
    y = (x - mean) * inverse * scale
    return [y if bias is None else y + bias, mean, inverse]


@op("RMSNormalization")
def rms_norm(
    g: Builder, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return x * g.rsqrt(g.mean(x * x, list(range(axis_of(axis, x.ndim), x.ndim)), True) + epsilon) * scale


@op("LpNormalization")
def lp_norm(g: Builder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise Unsupported(f"p is {p}, not 1 or 2")
    norm = g.sum(abs(x), axis, True) if p == 1 else g.sqrt(g.sum(x * x, axis, True))
    return g.where(g.equal(norm, 0), 0, x / norm)


@op("LRN")
def local_response_norm(
    g: Builder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = g.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    return x / (g.sum(g.windows(squares, 1, size), 2) * (alpha / size) + bias) ** beta
