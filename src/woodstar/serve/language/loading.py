"""Divides a server's KV memory among its workers and language models."""

from collections.abc import Mapping

from woodstar.errors import WoodstarError
from woodstar.llm import LLM, internals
from woodstar.serve.fields import JsonObject
from woodstar.serve.language.model import LanguageModel
from woodstar.store.space import available_memory


def serve_language_models(
    loaded: Mapping[str, LLM], workers: int, kv_bytes: int | None, template_variables: JsonObject
) -> list[LanguageModel]:
    if budgets := [budget for budget in map(internals.budget, loaded.values()) if budget]:
        # Each was planned as if it had the process to itself, and one that was not given, the machine.
        if len(loaded) > 1:
            raise WoodstarError("A memory budget is for one language model. Serve each in a process of its own.")
        if workers > 1 and not budgets[0].is_given:
            raise WoodstarError("The model is larger than the free memory. Use one worker, or give each a --memory.")
        kv_bytes = kv_bytes or workers * budgets[0].kv_bytes
    if kv_bytes is None:
        # The system counts mapped weights as free, since it could read them again.
        free = available_memory()
        kv_bytes = max(free - sum(map(internals.weight_bytes, loaded.values())), free // 4) // 2
    share = kv_bytes // (workers * len(loaded))
    return [LanguageModel(name, llm, share, template_variables) for name, llm in loaded.items()]
