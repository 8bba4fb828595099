"""The one type of request that every ranking protocol is turned into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.signature import Signature, TensorSpec
from woodstar.ranking.requests import unknown
from woodstar.runtime.plan import MAX_RANK
from woodstar.serve import settings

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Reply = TypeVar("Reply", covariant=True)


@dataclass(frozen=True)
class Call(Generic[Reply]):
    """`reply` turns all of the signature's outputs into the protocol's answer. `patience` is in seconds."""

    signature: Signature
    inputs: Arrays
    reply: Callable[[Arrays], Reply]
    patience: float = settings.QUEUE_SECONDS


def input_spec(specs: Mapping[str, TensorSpec], name: str) -> TensorSpec:
    if name not in specs:
        raise unknown("input", name, specs)
    return specs[name]


class Allowance:
    """A few bytes can claim any shape, so a request's tensors may have no more elements than a body has bytes."""

    def __init__(self) -> None:
        self._left = settings.MAX_BODY_BYTES

    def take(self, name: str, shape: Sequence[int]) -> int:
        """Returns the number of elements."""
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise WoodstarError(f"The input {name!r:.80} has the shape {list(shape)!r:.80}, which no tensor can have.")
        self._left -= prod(filter(None, shape))  # rows cost memory even if they are empty
        if self._left < 0:
            raise WoodstarError(
                f"With {name!r:.80}, the inputs are over {settings.MAX_BODY_BYTES:,} elements, the limit."
            )
        return prod(shape)
