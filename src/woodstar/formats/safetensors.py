"""Reads the safetensors weights of a Hugging Face folder, whole or sharded.

A file is a 64-bit length, that much JSON (each tensor's type, shape and byte range), and tensor data.
"""

from pathlib import Path
from typing import Any, TypeGuard

from woodstar.collector import collecting_seldom
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES, BlockType
from woodstar.formats.checkpoint import Tensor
from woodstar.formats.inside import inside
from woodstar.formats.json_file import MAX_JSON_BYTES, parse_json_object, read_json_object
from woodstar.formats.source_file import SourceFile, damaged, foreign, require_at_most, require_tensors_fit

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"
MAX_RANK = 8
MAX_SHARDS = 4096

BYTES = BlockType("u8", 1, 1)  # which is how MXFP4's codes and scales are stored
_TYPES = {name.upper(): BLOCK_TYPES[name] for name in ("f32", "f16", "bf16")} | {"U8": BYTES}


def weight_files(folder: Path) -> list[Path]:
    """The files that `read_weights` reads."""
    if not _is_sharded(folder):
        return [inside(folder, SINGLE_NAME)]
    index = inside(folder, INDEX_NAME)
    return [index, *(inside(folder, shard) for shard in sorted(set(read_index(index).values())))]


def read_weights(folder: Path) -> dict[str, Tensor]:
    """A folder's tensors, under their own names. With an index, each comes only from the file that it names."""
    if not _is_sharded(folder):
        return read_safetensors(inside(folder, SINGLE_NAME))
    shards: dict[str, dict[str, Tensor]] = {}
    tensors = {}
    for name, shard in read_index(inside(folder, INDEX_NAME)).items():
        if shard not in shards:
            if not inside(folder, shard).exists():
                raise WoodstarError(f"{folder / shard} is missing, though {INDEX_NAME} lists it. Download it again.")
            shards[shard] = read_safetensors(folder / shard)
        if name not in shards[shard]:
            raise damaged(folder / shard, f"it lacks the tensor {name!r:.80}, which {INDEX_NAME} places there")
        tensors[name] = shards[shard][name]
    return tensors


def read_index(path: Path) -> dict[str, str]:
    """The file that holds each tensor, as the index spells it."""
    weight_map = read_json_object(path).get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(shard, str) for shard in weight_map.values()):
        raise damaged(path, "it has no weight_map from tensor names to file names")
    require_at_most(path, len(set(weight_map.values())), MAX_SHARDS, "shards")
    return weight_map


def _is_sharded(folder: Path) -> bool:
    """As in transformers, the single file wins over an index."""
    if (folder / SINGLE_NAME).exists():
        return False
    if (folder / INDEX_NAME).exists():
        return True
    if pickled := sorted([*folder.glob("pytorch_model*.bin"), *folder.glob("*.pth")]):
        raise WoodstarError(
            f"{folder} has its weights only as a PyTorch pickle ({pickled[0].name!r}), which Woodstar does not read. "
            "Save the model as safetensors with transformers' save_pretrained, or use a GGUF file of it."
        )
    raise WoodstarError(f"{folder} has neither {SINGLE_NAME} nor {INDEX_NAME}. Download the model's weights into it.")


@collecting_seldom()
def read_safetensors(path: Path) -> dict[str, Tensor]:
    """Read one file's header. Tensors may have types outside BLOCK_TYPES."""
    file = SourceFile(path)
    start = file.start(9)
    header_size = int.from_bytes(start[:8], "little")
    if start[8:] != b"{":
        raise foreign(file, "safetensors")
    require_at_most(path, header_size, MAX_JSON_BYTES, "bytes of header")
    header = parse_json_object(file.read(8, header_size).tobytes(), path)
    header.pop("__metadata__", None)

    tensors, extents = {}, []
    for name, entry in header.items():
        match entry:
            case {"dtype": str(dtype), "shape": shape, "data_offsets": [begin, end]} if (
                dtype.isidentifier() and _are_sizes(shape) and _are_sizes([begin, end]) and begin <= end
            ):
                block_type = _TYPES.get(dtype) or BlockType(dtype.lower()[:20], 1, 0)
                offset, size = 8 + header_size + begin, end - begin
            case _:
                raise damaged(path, f"the tensor {name!r:.80} has no valid dtype, shape and data_offsets")
        tensor = tensors[name] = file.tensor(offset, tuple(shape) or (1,), block_type)
        if dtype in _TYPES and tensor.nbytes != size:
            raise damaged(path, f"the tensor {name!r:.80} has {size:,} bytes, but its shape needs {tensor.nbytes:,}")
        extents.append((offset, size, name))
    require_tensors_fit(file, extents)
    return tensors


def _are_sizes(values: Any) -> TypeGuard[list[int]]:
    return (
        isinstance(values, list)
        and len(values) <= MAX_RANK
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )
