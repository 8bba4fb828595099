"""What a warm start knows about a model without opening it."""

import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any, Self

from woodstar.llm.options import Sampling
from woodstar.llm.speculation import StepCost
from woodstar.llm.weights import Layout


@dataclass(frozen=True)
class Manifest:
    """Ids from `choices` up to `outputs` are padding. `end_tokens` and `choices` are narrowed by the vocabulary."""

    context: int
    outputs: int
    choices: int
    end_tokens: list[int]
    has_tokenizer: bool
    template: dict[str, Any]
    sampling: Sampling
    step_cost: StepCost
    layout: Layout
    plan: bytes

    def encode(self) -> bytes:
        """A checksum of the rest, one line of JSON, and the plan."""
        fields = asdict(self)
        plan: bytes = fields.pop("plan")
        body = json.dumps(fields).encode() + b"\n" + plan
        return zlib.crc32(body).to_bytes(4) + body

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Damage is a ValueError."""
        body = data[4:]
        if zlib.crc32(body).to_bytes(4) != data[:4]:
            raise ValueError("wrong checksum")
        line, plan = body.split(b"\n", 1)
        fields = json.loads(line)
        for name, kind in (("sampling", Sampling), ("step_cost", StepCost), ("layout", Layout)):
            fields[name] = kind(**fields[name])
        return cls(**fields, plan=plan)
