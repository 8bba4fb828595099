"""The models that a server has, by name."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

from woodstar.serve.fields import JsonObject
from woodstar.serve.metrics import Metrics
from woodstar.serve.refusals import Refusal


class Served(Protocol):
    """A model of any kind. It is loaded once, before the workers are forked, so it starts no thread until it runs."""

    name: str

    def running(self, metrics: Metrics) -> AbstractAsyncContextManager[None]:
        """In a worker: warm up, and serve until the block ends."""

    def describe(self) -> JsonObject:
        """The answer to GET /v1/models/NAME, in the protocol of the model's kind."""


Kind = TypeVar("Kind", bound=Served)


class Catalog:
    def __init__(self, models: Sequence[Served]) -> None:
        self._models = {model.name: model for model in models}

    def __iter__(self) -> Iterator[Served]:
        return iter(self._models.values())

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [model for model in self if isinstance(model, kind)]

    def named(self, name: str) -> Served:
        if name not in self._models:
            raise self._missing(name)
        return self._models[name]

    def choose(self, kind: type[Kind], name: str | None) -> Kind:
        """No name means the first. The only one of its kind answers to any name, as in llama-server."""
        models = self.of_kind(kind)
        for model in models:
            if name == model.name or not name or len(models) == 1:
                return model
        raise self._missing(name or "")

    def _missing(self, name: str) -> Refusal:
        message = f"There is no model {name[:100]!r}. This server has {', '.join(self._models)}."
        return Refusal(404, message, code="model_not_found", param="model")
