"""A version that a worker has loaded, and the set of them that a model's name stands for."""

import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

from woodstar.ranking.ranker import Ranker
from woodstar.serve.fields import JsonObject
from woodstar.serve.ranking.batching import Batcher
from woodstar.serve.ranking.calls import Arrays, Call
from woodstar.serve.ranking.kserve import Inference
from woodstar.serve.ranking.tf_metadata import signature_map
from woodstar.serve.refusals import Refusal
from woodstar.store.ranking_names import ranking_format

STATES = {"LOADING": 20, "AVAILABLE": 30, "END": 50}  # with their numbers in TensorFlow Serving's enum
_PLATFORMS = {"ONNX": "onnx_onnxv1", "SavedModel": "tensorflow_savedmodel", "GraphDef": "tensorflow_graphdef"}


class Version:
    """Its weights go when the last request that holds it has ended."""

    def __init__(
        self,
        number: int,
        fingerprint: str,
        model: Path,
        ranker: Ranker,
        threads: Executor,
        count_run: Callable[[], None],
    ) -> None:
        self.number, self.fingerprint, self.signatures = number, fingerprint, ranker.signatures
        self.inference = Inference(self.signatures)
        self.platform = _PLATFORMS.get(ranking_format(model) or "SavedModel", "woodstar_bundle")
        self.signature_map = signature_map(model, self.signatures)
        self._batchers = {name: Batcher(ranker, each, threads, count_run) for name, each in self.signatures.items()}
        weakref.finalize(self, ranker.close).atexit = False

    async def run(self, call: Call[object], size: int, is_alone: bool) -> Arrays:
        return await self._batchers[call.signature.name].run(call.inputs, size, call.patience, is_alone=is_alone)


@dataclass(frozen=True)
class Offer:
    """It is replaced whole, so a request sees no swap half done. `others` are the states of versions not loaded."""

    name: str
    versions: Mapping[int, Version] = field(default_factory=dict)
    default: int | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    others: Mapping[int, tuple[str, str]] = field(default_factory=dict)  # each a state and an error

    def choose(self, number: int | None, label: str | None) -> Version:
        if label is not None and label not in self.labels:
            raise Refusal(400, f"{self.name} has no label {label!r:.80}. It has {', '.join(self.labels) or 'none'}.")
        chosen = self.labels[label] if label is not None else self.default if number is None else number
        if chosen is None or chosen not in self.versions:
            serving = ", ".join(map(str, sorted(self.versions))) or "none"
            wanted = "no version" if chosen is None else f"no version {chosen}"
            raise Refusal(404, f"{self.name} has {wanted} loaded. Its versions are: {serving}.")
        return self.versions[chosen]

    def statuses(self, number: int | None = None, label: str | None = None) -> list[JsonObject]:
        """In the JSON of TensorFlow Serving's ModelVersionStatus, the highest version first."""
        states = {**self.others, **dict.fromkeys(self.versions, ("AVAILABLE", ""))}
        if label is not None or (number is not None and number not in states):
            number = self.choose(number, label).number
        return [
            {
                "version": str(version),
                "state": state,
                "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
            }
            for version, (state, error) in sorted(states.items(), reverse=True)
            if number in (None, version)
        ]
