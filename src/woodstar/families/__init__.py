"""Language-model families: their settings, their tensors, and their graphs over a Builder."""

from dataclasses import replace

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.config import Config
from woodstar.families.decoder import Architecture, survey
from woodstar.families.registry import config_of
from woodstar.families.rope import DIVISORS, LONG_DIVISORS, SHORT_DIVISORS, Rope
from woodstar.families.tensors import EMBEDDING, is_expert_stack, refuse_unused, require_tensor
from woodstar.formats.blocks import Floats, dequantize
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.source_file import damaged
from woodstar.runtime.plan import MAX_POSITIONS

__all__ = ["Architecture", "describe"]


def describe(checkpoint: Checkpoint, experts_per_token: int | None = None) -> Architecture:
    """Check that the settings and tensors from `convert.open_checkpoint` make a model that Woodstar runs."""
    path, tensors = checkpoint.path, checkpoint.tensors
    config = config_of(checkpoint)
    if not tensors.get(EMBEDDING) or not tensors[EMBEDDING].rows:
        raise damaged(path, f"it has no embedding table, {EMBEDDING}")
    outputs = tensors[EMBEDDING].rows
    shapes, passed_over, kept = survey(config, outputs, tensors)
    for name, shape in shapes.items():
        require_tensor(path, tensors, name, shape)
    rope, folded = _with_divisors(checkpoint, config)
    refuse_unused(path, config.family.name, tensors.keys() - {*shapes, *passed_over, *folded})
    config = replace(config, rope=rope)

    routed = any(map(is_expert_stack, shapes))
    if not routed:
        config = replace(config, experts=0, experts_used=0)
    if experts_per_token is not None:
        if not routed:
            raise WoodstarError(f"{path} has no experts, so the experts per token cannot be set. Leave the option out.")
        if not 1 <= experts_per_token <= config.experts:
            raise WoodstarError(
                f"{path} has {config.experts} experts, so it cannot use {experts_per_token} experts per token. "
                f"Choose from 1 to {config.experts}."
            )
        config = replace(config, experts_used=experts_per_token)

    return Architecture(
        family=config.family.name,
        context=config.context,
        layers=config.layers,
        width=config.width,
        outputs=outputs,
        experts=config.experts,
        experts_used=config.experts_used,
        config=config,
        shapes=shapes,
        kept=kept,
    )


def _with_divisors(checkpoint: Checkpoint, config: Config) -> tuple[Rope, tuple[str, ...]]:
    """RoPE with the tensors that go into its frequencies, and their names."""
    path, tensors, rope = checkpoint.path, checkpoint.tensors, config.rope

    def read(name: str) -> Floats:
        tensor = require_tensor(path, tensors, name, rope.frequencies.shape)
        divisors: Floats = dequantize(tensor.type, tensor.read_rows(0, 1))[0]
        if not np.all(divisors > 0):
            raise damaged(path, f"{name} holds a value that is not positive")
        return divisors

    if LONG_DIVISORS in tensors and "longrope" in config.family.rope_types:
        limit = config.keys.integer("rope.scaling.original_context_length", most=MAX_POSITIONS)
        return rope.by_length(limit, read(SHORT_DIVISORS), read(LONG_DIVISORS)), (SHORT_DIVISORS, LONG_DIVISORS)
    return (rope.slowed(read(DIVISORS)), (DIVISORS,)) if DIVISORS in tensors else (rope, ())
