"""The table of ops. An entry is a function of the builder, the node's inputs in order, and its attributes by name.

An optional input that the node leaves out is None. A node with an attribute that its function does not name is
refused. A function may also name `outputs`, the number of the node's outputs, and `opset`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from woodstar.compiler.builder import Tensor
from woodstar.compiler.frontends.problems import Unsupported

Lowering: TypeAlias = Callable[..., Any]
# An input that older opsets give as an attribute.
Integers: TypeAlias = Tensor | Sequence[int] | int

F = TypeVar("F", bound=Lowering)

# By type, after the domain and a dot unless that is the default one.
OPS: dict[str, Lowering] = {}

# These are lowered as the functions of simpler ops that the standard defines them as.
DEFINED_BY_ONNX = (
    "Attention",
    "CenterCropPad",
    "DepthToSpace",
    "GeGLU",
    "GroupNormalization",
    "GroupedMatMul",
    "LogCumSumExp",
    "MeanVarianceNormalization",
    "RotaryEmbedding",
    "SpaceToDepth",
    "SwiGLU",
)


def op(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPS[name] = function
        return function

    return register


def is_known(value: Integers | None) -> bool:
    return not isinstance(value, Tensor) or value.value is not None or value.size == 0


def known(value: Integers, what: str) -> list[int]:
    """The numbers of an input that the compiler has to see."""
    if not is_known(value):
        raise Unsupported(f"its {what} must be constant")
    if isinstance(value, Tensor):
        return [] if value.value is None else [int(number) for number in value.value.flat]
    return [value] if isinstance(value, int) else list(value)


def fixed(size: object, what: str) -> int:
    if not isinstance(size, int):
        raise Unsupported(f"{what} must be the same in every request")
    return size


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


T = TypeVar("T")


def choose(choices: dict[str, T], name: str, what: str) -> T:
    if name not in choices:
        raise Unsupported(f"the {what} {name!r} is not supported")
    return choices[name]
