"""Which experts a text uses, and the file that keeps that for warming a pool."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from woodstar.errors import WoodstarError
from woodstar.formats.checkpoint import layer_of
from woodstar.formats.json_file import read_json_object
from woodstar.formats.whole_file import write_whole
from woodstar.llm.weights import Layout

VERSION = 1


def experts_by_layer(layout: Layout) -> dict[str, int]:
    return {str(layer_of(tensor.name)): tensor.shape[0] for tensor in layout.expert_stacks}


@dataclass(frozen=True)
class Routing:
    """For each layer that has experts: how many of the tokens chose each."""

    tokens: int
    layers: Mapping[str, list[int]]

    @classmethod
    def read(cls, path: Path) -> Self:
        fields: dict[str, Any] = read_json_object(path)
        tokens, layers = fields.get("tokens"), fields.get("layers")
        is_whole = type(tokens) is int and 0 < tokens < 2**53 and isinstance(layers, dict)
        if fields.get("version") != VERSION or not (
            is_whole
            and all(isinstance(counts, list) for counts in fields["layers"].values())
            and all(
                type(n) is int and 0 <= n <= fields["tokens"] for counts in fields["layers"].values() for n in counts
            )
        ):
            raise WoodstarError(f"{path} is no routing file. Make one with `woodstar inspect --routing TEXT -o FILE`.")
        return cls(fields["tokens"], fields["layers"])

    def as_json(self) -> dict[str, object]:
        return {"version": VERSION, "tokens": self.tokens, "layers": self.layers}

    def write(self, path: Path) -> None:
        write_whole(path, json.dumps(self.as_json()).encode() + b"\n")

    def shares(self, layout: Layout, name: str) -> NDArray[np.float32]:
        """For each expert of each stack, in the plan's order: the share of the tokens that chose it."""
        if {layer: len(counts) for layer, counts in self.layers.items()} != experts_by_layer(layout):
            raise WoodstarError(f"The routing is for a model with other layers or experts than {name}.")
        stacks = (self.layers[str(layer_of(tensor.name))] for tensor in layout.expert_stacks)
        return np.array([count / self.tokens for counts in stacks for count in counts], np.float32)
