"""The cold start: from a model's own files to a manifest. It is imported only when the cache lacks something."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from woodstar.compiler import compile_llm
from woodstar.families import Architecture, describe
from woodstar.families.registry import TEXT_ONLY_KEY
from woodstar.formats.checkpoint import Checkpoint
from woodstar.llm.chat import read_template
from woodstar.llm.defaults import read_defaults, unread_settings
from woodstar.llm.manifest import Manifest
from woodstar.llm.speculation import StepCost
from woodstar.llm.weights import Layout, lay_out
from woodstar.runtime.plan import pageable_weights
from woodstar.runtime.plan_file import encode_plan

_UNUSED_TOKEN = 5  # GGUF's type for the tokens that pad a vocabulary to the output layer's size


def compile_weights(
    checkpoint: Checkpoint, experts_per_token: int | None, disabled_passes: Sequence[str]
) -> tuple[Architecture, bytes, Layout]:
    architecture = describe(checkpoint, experts_per_token)
    plan = compile_llm(architecture, checkpoint, disabled_passes=disabled_passes)
    return architecture, encode_plan(plan), lay_out(plan.weights, pageable_weights(plan))


def build_manifest(
    checkpoint: Checkpoint, experts_per_token: int | None, tokenizer: Path | None, disabled_passes: Sequence[str]
) -> Manifest:
    architecture, plan, layout = compile_weights(checkpoint, experts_per_token, disabled_passes)
    sampling, end_tokens = read_defaults(checkpoint)
    return Manifest(
        context=architecture.context,
        outputs=architecture.outputs,
        choices=architecture.outputs if tokenizer else _count_choices(checkpoint, architecture.outputs),
        end_tokens=end_tokens,
        has_tokenizer=tokenizer is not None or checkpoint.has_tokenizer,
        template=_choose_template(checkpoint.path, tokenizer),
        sampling=sampling,
        step_cost=_step_cost(architecture, layout),
        layout=layout,
        plan=plan,
        text_only=TEXT_ONLY_KEY in checkpoint.metadata,
        unread_settings=unread_settings(checkpoint.path),
    )


def _choose_template(model: Path, tokenizer: Path | None) -> dict[str, Any]:
    """Another model's tokenizer brings its template along."""
    if tokenizer is not None and (tokenizer.is_dir() or tokenizer.suffix.lower() == ".gguf"):
        record = read_template(tokenizer)
        if record["templates"]:
            return record
    return read_template(model)


def _count_choices(checkpoint: Checkpoint, outputs: int) -> int:
    types = checkpoint.metadata.get("tokenizer.ggml.token_type")
    used = np.flatnonzero(types != _UNUSED_TOKEN) if isinstance(types, np.ndarray) else np.empty(0)
    return min(int(used[-1]) + 1, outputs) if len(used) else outputs


def _step_cost(architecture: Architecture, layout: Layout) -> StepCost:
    if not architecture.experts:
        return StepCost()
    routed = architecture.experts_used / architecture.experts
    experts = sum(tensor.size for tensor in layout.expert_stacks)
    return StepCost(routed, routed * experts / (routed * experts + layout.size - experts))
