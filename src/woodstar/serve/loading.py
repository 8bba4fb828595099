"""From the names of models to a catalog, whatever their kinds."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from woodstar.llm import LLM, internals
from woodstar.ranking.extra import needing_extra
from woodstar.serve.catalog import Catalog
from woodstar.serve.fields import JsonObject
from woodstar.serve.language.encoder import EncoderModel
from woodstar.serve.language.loading import serve_language_models
from woodstar.serve.ranking.folders import is_ranking
from woodstar.store.source import local_path


def load_catalog(
    sources: Mapping[str, str],
    load_language_model: Callable[[str], LLM],
    *,
    workers: int,
    kv_bytes: int | None,
    template_variables: JsonObject,
    model_config: Path | None,
    **ranking_options: Any,
) -> Catalog:
    """`ranking_options` are a Repository's."""
    paths = {name: path for name, source in sources.items() if is_ranking(path := local_path(source))}
    others, repository = [name for name in sources if name not in paths], None
    if paths or model_config:
        with needing_extra("Serving a ranking model"):
            from woodstar.serve.ranking.repository import Repository
        repository = Repository(paths, model_config, taken=others, has_peers=workers > 1, **ranking_options)
    loaded = {name: load_language_model(sources[name]) for name in others}
    encoders = [EncoderModel(name, loaded.pop(name)) for name in others if internals.is_encoder(loaded[name])]
    language = serve_language_models(loaded, workers, kv_bytes, template_variables) if loaded else []
    return Catalog(language, repository, encoders)
