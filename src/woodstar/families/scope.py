"""What a block knows of where it stands in a model: the builder, the settings, and the weights of its layer."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from woodstar.families.builder import Builder, Value
from woodstar.families.config import Config


@dataclass(frozen=True)
class Scope:
    """The whole model, or one of its layers. A weight is asked for by GGUF's name, without the layer's prefix.

    Asking is also what declares it: the table of a model's tensors is made by running its graph over `Survey`.
    """

    g: Builder
    config: Config
    present: Container[str]  # decides what is optional
    shared: dict[Any, Any] = field(default_factory=dict)  # what one layer leaves for later ones
    passed_over: set[str] = field(default_factory=set)
    prefix: str = ""
    number: int = 0

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.present

    def weight(self, name: str, *shape: int) -> Value:
        return self.g.weight(self.prefix + name, *shape)

    def pass_over(self, *parts: str) -> None:
        """Name what a checkpoint may hold although it changes no result."""
        self.passed_over.update(f"{self.prefix}{part}.{kind}" for part in parts for kind in ("weight", "bias"))

    def biased(self, x: Value, part: str) -> Value:
        return x + self.weight(f"{part}.bias", x.width) if f"{part}.bias" in self else x

    def linear(self, x: Value, part: str, outputs: int) -> Value:
        return self.biased(self.g.linear(x, self.weight(f"{part}.weight", outputs, x.width)), part)

    def norm(self, x: Value, part: str, epsilon: float | None = None) -> Value:
        gain = self.weight(f"{part}.weight", x.width)
        return self.g.rms_norm(x, gain, self.config.epsilon if epsilon is None else epsilon)

    @property
    def window(self) -> int | None:
        return self.config.windows[self.number]

    @property
    def kv_heads(self) -> int:
        return self.config.kv_heads[self.number]

    @property
    def head_width(self) -> int:
        return self.config.sliding_head_width if self.window else self.config.head_width
