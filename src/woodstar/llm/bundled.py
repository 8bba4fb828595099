"""What a language model's bundle records for Python: all that runs it, and enough to compile it again."""

from dataclasses import asdict
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.bundle import Bundle
from woodstar.formats.checkpoint import Checkpoint, Place, Tensor
from woodstar.llm.manifest import Manifest
from woodstar.llm.options import Sampling
from woodstar.llm.speculation import StepCost
from woodstar.llm.weights import Layout, Stored

_AS_THEY_ARE = ("context", "outputs", "choices", "end_tokens", "has_tokenizer", "template")


def make_record(manifest: Manifest, checkpoint: Checkpoint, experts_per_token: int | None) -> dict[str, Any]:
    """A tensor that goes into the plan and not beside it, such as RoPE's factors, is kept as `folded`."""
    bound = {tensor.name for tensor in manifest.layout.tensors}
    folded = {name: tensor for name, tensor in checkpoint.tensors.items() if name not in bound and tensor.rows == 1}
    metadata = {
        key: value for key, value in checkpoint.metadata.items() if not key.startswith(("tokenizer.", "split."))
    }
    return {name: getattr(manifest, name) for name in _AS_THEY_ARE} | {
        "sampling": asdict(manifest.sampling),
        "routed": [manifest.step_cost.routed, manifest.step_cost.expert_bytes],
        "experts_per_token": experts_per_token,
        "metadata": {key: _plain(value) for key, value in metadata.items()},
        "tensors": [[x.name, x.type, x.shape, x.packed] for x in manifest.layout.tensors],
        "folded": {name: [x.type.name, x.shape, x.read_rows(0, 1).tobytes().hex()] for name, x in folded.items()},
    }


def _plain(value: Any) -> Any:
    return (
        value.tolist()
        if isinstance(value, np.ndarray)
        else list(map(_plain, value))
        if isinstance(value, list)
        else value
    )


def read_manifest(bundle: Bundle, *, with_plan: bool = True) -> Manifest:
    with bundle.reading() as record:
        tensors = [
            Stored._make([*tensor, *extent]) for tensor, extent in zip(record["tensors"], bundle.extents(), strict=True)
        ]
        if not record["choices"] <= record["outputs"] <= bundle.body_size:  # each output has a row of weights
            raise ValueError
        return Manifest(
            **{name: record[name] for name in _AS_THEY_ARE},
            sampling=Sampling(**record["sampling"]),
            step_cost=StepCost(*record["routed"]),
            layout=Layout(tensors, bundle.resident, bundle.body_size),
            plan=bundle.plan() if with_plan else b"",
        )


def read_checkpoint(bundle: Bundle) -> tuple[Checkpoint, int | None]:
    """The model as `convert.open_checkpoint` gave it, and the experts per token that were asked for."""

    def tensor(stored: Stored) -> Tensor:
        offset, shape, type = bundle.body_start + stored.offset, tuple(stored.shape), BLOCK_TYPES[stored.type]
        if not stored.packed:
            return bundle.file.tensor(offset, shape, type)

        def refuse(start: int, stop: int) -> Any:
            raise WoodstarError(f"{bundle.path} holds its matrices packed. Use the model that it was made from.")

        return Tensor(shape, type, refuse, Place(bundle.path, offset, in_panels=True))

    def folded(type: str, shape: list[int], data: str) -> Tensor:
        row = np.frombuffer(bytes.fromhex(data), np.uint8)[None]
        made = Tensor(tuple(shape), BLOCK_TYPES[type], lambda start, stop: row[start:stop])
        if row.shape != (made.rows, made.row_bytes):
            raise ValueError
        return made

    with bundle.reading() as record:
        tensors = {stored.name: tensor(stored) for stored in read_manifest(bundle, with_plan=False).layout.tensors}
        tensors |= {name: folded(*fields) for name, fields in record["folded"].items()}
        return Checkpoint(bundle.path, dict(record["metadata"]), tensors), record["experts_per_token"]
