"""The models that a server has, by name."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from woodstar.serve.fields import JsonObject
from woodstar.serve.metrics import Metrics
from woodstar.serve.refusals import Refusal

if TYPE_CHECKING:
    from woodstar.serve.language.model import LanguageModel
    from woodstar.serve.ranking.repository import Repository


class Catalog:
    """It is made once, before the workers are forked, so nothing in it starts a thread until it is `running`."""

    def __init__(self, language: "Sequence[LanguageModel]", ranking: "Repository | None" = None) -> None:
        self.language, self.ranking = {model.name: model for model in language}, ranking

    @property
    def names(self) -> list[str]:
        return [*self.language, *(self.ranking.names if self.ranking else ())]

    @asynccontextmanager
    async def running(self, metrics: Metrics) -> AsyncIterator[None]:
        """In a worker: warm up, and serve until the block ends."""
        async with AsyncExitStack() as stack:
            for served in (*self.language.values(), self.ranking):
                if served is not None:
                    await stack.enter_async_context(served.running(metrics))
            yield

    def describe(self, name: str) -> JsonObject:
        """The answer to GET /v1/models/NAME, in the protocol of the model's kind."""
        if name in self.language:
            return self.language[name].describe()
        if self.ranking and name in self.ranking.names:
            return {"model_version_status": self.ranking.offer(name).statuses()}
        raise self._missing("model", name)

    def language_model(self, name: str | None) -> "LanguageModel":
        """No name means the first. The only one answers to any name, as in llama-server."""
        for model in self.language.values():
            if name == model.name or not name or len(self.language) == 1:
                return model
        raise self._missing("language model", name or "")

    def _missing(self, kind: str, name: str) -> Refusal:
        message = f"There is no {kind} {name[:100]!r}. This server has {', '.join(self.names)}."
        return Refusal(404, message, code="model_not_found", param="model")
