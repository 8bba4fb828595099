"""The ops of the domain ai.onnx.ml that prepare features."""

from collections.abc import Sequence

import numpy as np

from woodstar.compiler.builder import Builder, Tensor
from woodstar.compiler.frontends.onnx.table import choose, op


@op("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(g: Builder, x: Tensor, ids: Tensor) -> Tensor:
    return g.take(x[None] if x.ndim == 1 else x, ids.reshape(-1), -1)


@op("ai.onnx.ml.Binarizer")
def binarize(g: Builder, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return g.cast(x > threshold, x.dtype)


@op("ai.onnx.ml.Scaler")
def scale(g: Builder, x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    return g.cast((x - g.constant(offset)) * g.constant(scale), np.float32)


@op("ai.onnx.ml.Normalizer")
def normalize(g: Builder, x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = g.cast(x, np.float32)
    norms = {"MAX": g.max(x, -1, True), "L1": g.sum(abs(x), -1, True), "L2": g.sqrt(g.sum(x * x, -1, True))}
    divisor = choose(norms, norm, "norm")
    return g.where(g.equal(divisor, 0), x, x / divisor)


@op("ai.onnx.ml.Imputer")
def impute(
    g: Builder,
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    replaced = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    is_missing = g.isnan(x) if np.isnan(replaced) else g.equal(x, replaced)
    return g.where(is_missing, g.constant(imputed_value_floats or imputed_value_int64s, x.dtype), x)
