"""The cold start: from a model's own files to a plan with its weights. Only a miss in the cache imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from woodstar.compiler.entries import Compiled, compile_entries
from woodstar.compiler.explanation import Explanation
from woodstar.compiler.frontends.imported import Imported
from woodstar.compiler.frontends.limits import TooLarge
from woodstar.errors import WoodstarError
from woodstar.ranking.extra import needing_extra
from woodstar.ranking.prepared import Prepared
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.user_ops import Ops
from woodstar.runtime.plan_file import encode_plan
from woodstar.runtime.selection import Choices
from woodstar.store.fingerprints import file_identity
from woodstar.store.ranking_names import ranking_format


def build(path: Path, recipe: Recipe, tuned: Choices) -> Prepared:
    with _within_limits(path):
        imported = _import_model(path, recipe.ops)
        files = {file: file_identity(file) for file in imported.files}
        compiled = _compile(imported, recipe, tuned)
        plan, weights = encode_plan(compiled.plan), compiled.bind(imported.weights)
    signatures = {name: replace(one, merging=compiled.merging.get(name)) for name, one in imported.signatures.items()}
    return Prepared(plan, signatures, weights, files, compiled.plan.sources, list(compiled.products))


def describe(path: Path, recipe: Recipe, tuned: Choices, *, ir: bool, explain: bool) -> str:
    """The IR after the passes, or what they did, or both."""
    explanation = Explanation()
    with _within_limits(path):
        compiled = _compile(_import_model(path, recipe.ops), recipe, tuned, explanation)
    return "\n\n".join(([compiled.ir()] if ir else []) + [explanation.text(compiled.entries, compiled.plan)] * explain)


@contextmanager
def _within_limits(path: Path) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise WoodstarError(f"{path} is beyond Woodstar's limits: {error}.") from None
    except RecursionError:
        raise WoodstarError(f"{path} can't be compiled: its values depend on each other too deeply.") from None
    except MemoryError:
        raise WoodstarError(f"{path} can't be compiled: that needs more memory than there is.") from None


def _compile(imported: Imported, recipe: Recipe, tuned: Choices, explanation: Explanation | None = None) -> Compiled:
    return compile_entries(
        imported.entries,
        disabled_passes=recipe.disabled_passes,
        patterns=recipe.patterns,
        table_type=recipe.table_type,
        tuned=tuned,
        explanation=explanation,
    )


def _import_model(path: Path, ops: Ops) -> Imported:
    if ranking_format(path) == "bundle":
        raise WoodstarError(f"{path} is a bundle, so it is compiled already. Give the model that it was made from.")
    with needing_extra(f"Reading {path}"):
        if ranking_format(path) == "ONNX":
            from woodstar.compiler.frontends.onnx import import_onnx

            return import_onnx(path, ops)
        from woodstar.compiler.frontends.tensorflow import import_tensorflow

        return import_tensorflow(path, ops)
