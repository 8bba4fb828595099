"""Language-model families: their settings, their tensors, and their graphs over a Builder."""

from dataclasses import replace

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.families.decoder import Architecture
from woodstar.families.registry import config_of
from woodstar.families.rope import DIVISORS
from woodstar.families.tensors import EMBEDDING, refuse_unused, require_tensor, tensor_shapes
from woodstar.formats.blocks import dequantize
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.source_file import damaged

__all__ = ["Architecture", "describe"]


def describe(checkpoint: Checkpoint, experts_per_token: int | None = None) -> Architecture:
    """Check that the settings and tensors from `convert.open_checkpoint` make a model that Woodstar runs."""
    path, tensors = checkpoint.path, checkpoint.tensors
    config = config_of(checkpoint)
    if not tensors.get(EMBEDDING) or not tensors[EMBEDDING].rows:
        raise damaged(path, f"it has no embedding table, {EMBEDDING}")
    outputs = tensors[EMBEDDING].rows
    shapes = tensor_shapes(config, outputs, tensors)
    for name, shape in shapes.items():
        require_tensor(path, tensors, name, shape)
    refuse_unused(path, config.family.name, tensors.keys() - shapes.keys())

    if shapes.pop(DIVISORS, None):
        divisors = dequantize(tensors[DIVISORS].type, tensors[DIVISORS].read_rows(0, 1))[0]
        if not np.all(divisors > 0):
            raise damaged(path, f"{DIVISORS} holds a value that is not positive")
        config = replace(config, rope=config.rope.slowed(divisors))

    routed = any(len(shape) == 3 for shape in shapes.values())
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
    )
