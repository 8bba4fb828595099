"""Turns a model into a plan: a frontend makes IR, passes rewrite it, and lowering assigns kernels and buffers."""

from collections.abc import Collection

from woodstar.compiler.entries import RANKING_PASS_NAMES, compile_entries
from woodstar.compiler.frontends.encoder import import_encoder
from woodstar.compiler.frontends.llm import import_llm
from woodstar.compiler.lowering import lower
from woodstar.compiler.lowering.foresight import announce_experts
from woodstar.compiler.passes import PASS_NAMES, optimize
from woodstar.families import Architecture
from woodstar.families.encoder import Encoder
from woodstar.formats.checkpoint import Checkpoint
from woodstar.runtime.plan import Plan

__all__ = ["PASS_NAMES", "RANKING_PASS_NAMES", "compile_encoder", "compile_entries", "compile_llm"]


def compile_encoder(encoder: Encoder, checkpoint: Checkpoint, *, disabled_passes: Collection[str] = ()) -> Plan:
    """A plan with the entry `encode`. It has the passes and the kernels of language models."""
    module = import_encoder(encoder, checkpoint)
    optimize(module, disabled=disabled_passes)
    return lower(module)


def compile_llm(architecture: Architecture, checkpoint: Checkpoint, *, disabled_passes: Collection[str] = ()) -> Plan:
    """A plan with the entry `step`. Only the names, types and shapes of the checkpoint's tensors go into it."""
    module = import_llm(architecture.build, checkpoint)
    optimize(module, disabled=disabled_passes)
    return announce_experts(lower(module))
