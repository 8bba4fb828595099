"""Dropout that keeps everything. TF1 models often serve with it still in the graph, at a rate of 0.

Random numbers are followed only as far as the bounds that they lie within, which must decide the mask.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from woodstar.compiler.builder import Builder, Size, Tensor
from woodstar.compiler.frontends.problems import Unsupported
from woodstar.compiler.frontends.tensorflow.registry import DType, op

RANDOM = "it depends on random numbers; export the model with dropout off"


@dataclass(frozen=True)
class Noise:
    """Numbers from `low` up to, but not including, `high`."""

    shape: tuple[Size, ...]
    dtype: DType
    low: float = 0
    high: float = 1


@op("RandomUniform")
def _uniform(g: Builder, shape: Tensor, *, dtype: DType) -> Noise:
    return Noise(tuple(g.sizes(shape)), dtype)


def follow_noise(g: Builder, op_type: str, inputs: list[Any]) -> Noise | Tensor:
    """The result of an op that has noise among its inputs."""
    noise, *others = sorted(inputs, key=lambda x: not isinstance(x, Noise))
    numbers = [x.value.item() for x in others if isinstance(x, Tensor) and x.value is not None and not x.ndim]
    match op_type, numbers:
        case "Add" | "AddV2", [amount]:
            return Noise(noise.shape, noise.dtype, noise.low + amount, noise.high + amount)
        case "Mul", [1]:
            return Noise(noise.shape, noise.dtype, noise.low, noise.high)
        case "GreaterEqual", [rate] if noise is inputs[0] and rate <= noise.low:
            return g.full(noise.shape, True)
        case "Floor", [] if noise.high <= np.floor(noise.low) + 1:
            return g.full(noise.shape, np.floor(noise.low), noise.dtype)
    raise Unsupported(RANDOM)
