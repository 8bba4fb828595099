"""The cold start: from a model's own files to a plan with its weights. Only a miss in the cache imports it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from woodstar.compiler import compile_entries
from woodstar.compiler.explanation import Explanation
from woodstar.compiler.frontends.imported import Imported
from woodstar.ranking.extra import needing_extra
from woodstar.ranking.prepared import Prepared
from woodstar.ranking.user_ops import Ops
from woodstar.runtime.plan_file import encode_plan
from woodstar.store.fingerprints import file_identity
from woodstar.store.ranking_names import ranking_format


def build(path: Path, ops: Ops, disabled_passes: Collection[str]) -> Prepared:
    imported = _import_model(path, ops)
    files = {file: file_identity(file) for file in imported.files}
    compiled = compile_entries(imported.entries, disabled_passes=disabled_passes)
    signatures = {name: replace(one, merging=compiled.merging.get(name)) for name, one in imported.signatures.items()}
    return Prepared(encode_plan(compiled.plan), signatures, compiled.bind(imported.weights), files)


def describe(path: Path, ops: Ops, disabled_passes: Collection[str], *, ir: bool, explain: bool) -> str:
    """The IR after the passes, or what they did, or both."""
    entries, explanation = _import_model(path, ops).entries, Explanation()
    compiled = compile_entries(entries, disabled_passes=disabled_passes, explanation=explanation)
    return "\n\n".join(([compiled.ir()] if ir else []) + [explanation.text(entries, compiled.plan)] * explain)


def _import_model(path: Path, ops: Ops) -> Imported:
    with needing_extra(f"Reading {path}"):
        if ranking_format(path) == "ONNX":
            from woodstar.compiler.frontends.onnx import import_onnx

            return import_onnx(path, ops)
        from woodstar.compiler.frontends.tensorflow import import_tensorflow

        return import_tensorflow(path, ops)
