"""What a warm start knows about a model without opening it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from woodstar.llm.options import Sampling
from woodstar.llm.speculation import StepCost
from woodstar.llm.weights import Layout, Stored
from woodstar.vocab import Vocab, end_tokens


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
    text_only: bool = False  # it is part of a multimodal model
    unread_settings: list[str] = field(default_factory=list)  # those that would change transformers' answers
    encoder: dict[str, Any] | None = None  # an encoder's `Rules`

    def choices_with(self, vocab: Vocab | None) -> int:
        return min(self.choices, self.outputs if vocab is None else len(vocab))

    def ends_with(self, vocab: Vocab | None) -> frozenset[int]:
        return frozenset(self.end_tokens + ([] if vocab is None else end_tokens(vocab)))

    def encode(self) -> bytes:
        """One line of JSON, and the plan."""
        fields = asdict(self)
        plan: bytes = fields.pop("plan")
        return json.dumps(fields).encode() + b"\n" + plan

    @classmethod
    def decode(cls, data: bytes) -> Self:
        line, plan = data.split(b"\n", 1)
        fields = json.loads(line)
        fields["layout"]["tensors"] = list(map(Stored._make, fields["layout"]["tensors"]))
        for name, kind in (("sampling", Sampling), ("step_cost", StepCost), ("layout", Layout)):
            fields[name] = kind(**fields[name])
        return cls(**fields, plan=plan)
