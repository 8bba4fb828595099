"""The models that a server has, by name."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

from woodstar.serve.fields import JsonObject
from woodstar.serve.metrics import Metrics
from woodstar.serve.refusals import Refusal

if TYPE_CHECKING:
    from woodstar.serve.language.encoder import EncoderModel
    from woodstar.serve.language.model import LanguageModel, ServedModel
    from woodstar.serve.ranking.repository import Repository

_Model = TypeVar("_Model", bound="ServedModel")


class Catalog:
    """It is made once, before the workers are forked, so nothing in it starts a thread until it is `running`."""

    def __init__(
        self,
        language: "Sequence[LanguageModel]",
        ranking: "Repository | None" = None,
        encoders: "Sequence[EncoderModel]" = (),
    ) -> None:
        self.language, self.ranking = {model.name: model for model in language}, ranking
        self.encoders = {model.name: model for model in encoders}
        self.text_models: dict[str, ServedModel] = {**self.language, **self.encoders}

    @property
    def names(self) -> list[str]:
        return [*self.text_models, *(self.ranking.names if self.ranking else ())]

    @asynccontextmanager
    async def running(self, metrics: Metrics) -> AsyncIterator[None]:
        """In a worker: warm up, and serve until the block ends."""
        async with AsyncExitStack() as stack:
            for served in (*self.language.values(), *self.encoders.values(), self.ranking):
                if served is not None:
                    await stack.enter_async_context(served.running(metrics))
            yield

    def describe(self, name: str) -> JsonObject:
        """The answer to GET /v1/models/NAME, in the protocol of the model's kind."""
        if name in self.text_models:
            return self.text_models[name].describe()
        if self.ranking and name in self.ranking.names:
            return {"model_version_status": self.ranking.offer(name).statuses()}
        raise self._missing("model", name)

    def language_model(self, name: str | None) -> "LanguageModel":
        return self._choose("language model", self.language, name)

    def encoder(self, name: str | None, *, reranks: bool) -> "EncoderModel":
        able = {key: model for key, model in self.encoders.items() if model.encoder.rules.scores_pairs == reranks}
        return self._choose("reranking model" if reranks else "embedding model", able, name)

    def with_tokenizer(self, name: str | None) -> "ServedModel":
        return (
            self.encoders[name]
            if name in self.encoders
            else self._choose("model", self.language or self.encoders, name)
        )

    def _choose(self, kind: str, models: Mapping[str, _Model], name: str | None) -> _Model:
        """No name means the first. The only one of its kind answers to any name but another's, as in llama-server."""
        if name in self.text_models and name not in models:
            others = f"Use {', '.join(models)}" if models else "This server has none"
            raise Refusal(400, f"{name} is no {kind}, which this route takes. {others}.", param="model")
        for model in models.values():
            if name == model.name or not name or len(models) == 1:
                return model
        raise self._missing(kind, name or "")

    def _missing(self, kind: str, name: str) -> Refusal:
        message = f"There is no {kind} {name[:100]!r}. This server has {', '.join(self.names)}."
        return Refusal(404, message, code="model_not_found", param="model")
