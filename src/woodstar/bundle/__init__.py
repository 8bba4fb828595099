"""Writes what C loads, for either kind of model."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from woodstar.errors import WoodstarError
from woodstar.formats.bundle import bundle_kind
from woodstar.formats.whole_file import require_writable
from woodstar.llm.options import file_name, model_name
from woodstar.ranking.recipe import Recipe, check_patterns
from woodstar.ranking.user_ops import Ops, check_ops
from woodstar.store import is_ranking_model
from woodstar.store.source import local_path

if TYPE_CHECKING:
    from woodstar.compiler.patterns import Pattern

PathLike = str | os.PathLike[str]


def compile(
    model: PathLike,
    *,
    output: PathLike,
    quant: str = "auto",
    experts_per_token: int | None = None,
    tokenizer: PathLike | None = None,
    chat_template: PathLike | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    routing: PathLike | None = None,
    ops: Ops | tuple[()] = (),
    patterns: Iterable["Pattern"] = (),
    table_type: str = "auto",
) -> None:
    """Write a bundle: one file that `LLM`, `Program`, `woodstar-run` and the C library load on any CPU.

    Given a bundle, it writes one for this release. The last three options are `Program`'s, and the others are for a
    language model. docs/embedding.md describes them.
    """
    name, path = model_name("model", model), local_path(os.fspath(file_name("output", output)))
    recipe = Recipe(check_ops(ops), check_patterns(patterns), table_type)
    if os.path.lexists(path) and bundle_kind(path) is None and not (path.is_file() and not path.stat().st_size):
        raise WoodstarError(f"{path} exists and is not a bundle, so it is left as it is. Choose another name.")
    require_writable(path)
    language = {
        "experts_per_token": experts_per_token,
        "tokenizer": tokenizer,
        "chat_template": chat_template,
        "chat_template_kwargs": chat_template_kwargs,
        "routing": routing,
    }
    if is_ranking_model(name):
        from woodstar.bundle.ranking import write_ranking

        given = [option for option, value in language.items() if value is not None] + ["quant"] * (quant != "auto")
        if given:
            raise WoodstarError(f"{name} is a ranking model, and {given[0]} is for language models.")
        write_ranking(name, path, recipe)
    else:
        from woodstar.bundle.language import write_language

        if recipe.has_users_code or table_type != "auto":
            raise WoodstarError(f"{name} is not a ranking model, so it takes no ops, patterns or table_type.")
        write_language(name, path, quant, **language)
