"""What a model holds and what it would take to run, from its headers. No matrix is loaded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from woodstar.convert import open_checkpoint
from woodstar.errors import WoodstarError
from woodstar.families import Architecture, describe
from woodstar.families.tensors import is_expert_stack
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.bundle import Bundle, bundle_kind
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.gguf import read_gguf
from woodstar.formats.json_file import read_json_object
from woodstar.formats.safetensors import read_weights
from woodstar.llm.bundled import read_checkpoint
from woodstar.llm.loading import refuse_changes
from woodstar.runtime import _native
from woodstar.runtime.plan import Cache, State
from woodstar.store import resolve

# The KV store's granules; see native/runtime/kv.h.
_SNAPSHOTS = 2
_PAGE_POSITIONS = 64
_TILE_DIMENSIONS = 32


@dataclass(frozen=True)
class Totals:
    tensors: int
    parameters: int
    bytes: int

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.bytes / self.parameters if self.parameters else 0.0


@dataclass(frozen=True)
class Needs:
    """What running takes. `weights` are as loaded after `quant`, and `kv_bytes` is for one sequence of `context`."""

    architecture: Architecture
    weights: Totals
    active_parameters: int
    context: int
    kv_bytes: int
    kv_bytes_per_token: int


@dataclass(frozen=True)
class Inspection:
    """`metadata` and `tensors` are as stored. In place of `needs`, a model that can't run has the reason."""

    name: str
    format: str
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    needs: Needs | WoodstarError

    def totals_by_type(self) -> dict[str, Totals]:
        """The type with the most bytes comes first."""
        tensors = self.tensors.values()
        names = sorted({tensor.type.name for tensor in tensors})
        totals = {name: add_up(tensor for tensor in tensors if tensor.type.name == name) for name in names}
        return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def inspect_model(model: str, *, quant: str, context: int | None, kv_type: str) -> Inspection:
    source = resolve(model)
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    if source.path.is_dir():
        kind, tensors, metadata = (
            "safetensors",
            read_weights(source.path),
            read_json_object(source.path / "config.json"),
        )
    elif bundle_kind(source.path) is not None:
        refuse_changes(source.path, quant, None, None)
        stored, experts = read_checkpoint(Bundle.open(source.path))
        held = _needs(describe(stored, experts), stored.tensors, context, kv_type)
        return Inspection(source.name, "bundle", stored.metadata, stored.tensors, held)
    else:
        stored = read_gguf(source.path)
        kind, tensors, metadata = "gguf", stored.tensors, stored.metadata
    try:
        checkpoint = open_checkpoint(source.path, quant)
        needs: Needs | WoodstarError = _needs(describe(checkpoint), checkpoint.tensors, context, kv_type)
    except WoodstarError as error:
        needs = error
    return Inspection(source.name, kind, metadata, tensors, needs)


def add_up(tensors: Iterable[Tensor], bytes_of: Callable[[Tensor], int] = lambda tensor: tensor.nbytes) -> Totals:
    sizes = [(prod(tensor.shape), bytes_of(tensor)) for tensor in tensors]
    return Totals(len(sizes), sum(count for count, _ in sizes), sum(size for _, size in sizes))


def _bytes_in_panels(tensor: Tensor) -> int:
    """Some types take more there than in a file."""
    return tensor.rows * _native.packed_size(tensor.type.name, _native.PACK_ROWS, tensor.shape[-1]) // _native.PACK_ROWS


def _needs(architecture: Architecture, tensors: Mapping[str, Tensor], context: int | None, kv_type: str) -> Needs:
    block, context = BLOCK_TYPES[kv_type], context or architecture.context
    # A token meets only some of a stack of experts.
    active = sum(
        prod(shape[1:]) * architecture.experts_used if is_expert_stack(name) else prod(shape)
        for name, shape in architecture.shapes.items()
    )
    caches = [kept for kept in architecture.kept if isinstance(kept, Cache)]
    state_bytes = sum(4 * kept.values for kept in architecture.kept if isinstance(kept, State))

    def position_bytes(cache: Cache) -> int:
        values = sum(_round_up(width, _TILE_DIMENSIONS) for width in (cache.key_width, cache.value_width))
        return cache.heads * values // block.block_values * block.block_bytes

    def positions(cache: Cache) -> int:
        # A window seldom starts where a page does, and each snapshot has one more.
        in_windows = (1 + _SNAPSHOTS) * _round_up(cache.window + _PAGE_POSITIONS, _PAGE_POSITIONS)
        return _round_up(min(context, in_windows) if cache.window else context, _PAGE_POSITIONS)

    return Needs(
        architecture,
        add_up((tensors[name] for name in architecture.shapes), _bytes_in_panels),
        active,
        context,
        sum(position_bytes(cache) * positions(cache) for cache in caches) + _native.MOST_CHUNKS * state_bytes,
        sum(map(position_bytes, caches)),
    )


def _round_up(count: int, step: int) -> int:
    return count + -count % step
