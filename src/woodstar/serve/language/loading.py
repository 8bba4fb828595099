"""Divides a server's KV memory among its workers and language models."""

from collections.abc import Mapping

from woodstar.llm import LLM, internals
from woodstar.serve.fields import JsonObject
from woodstar.serve.language.model import LanguageModel
from woodstar.store.space import available_memory


def serve_language_models(
    loaded: Mapping[str, LLM], workers: int, kv_bytes: int | None, template_variables: JsonObject
) -> list[LanguageModel]:
    if kv_bytes is None:
        # The system counts mapped weights as free, since it could read them again.
        free = available_memory()
        kv_bytes = max(free - sum(map(internals.weight_bytes, loaded.values())), free // 4) // 2
    share = kv_bytes // (workers * len(loaded))
    return [LanguageModel(name, llm, share, template_variables) for name, llm in loaded.items()]
