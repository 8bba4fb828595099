"""From a model's name to what runs it. Each of its three parts comes from the cache, or is made and left there."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.quants import explicit_quant
from woodstar.llm import weights
from woodstar.llm.manifest import Manifest
from woodstar.progress import note
from woodstar.store import Source, cache, resolve
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory
from woodstar.vocab import Vocab, load_vocab

if TYPE_CHECKING:
    from woodstar.formats.checkpoint import Checkpoint
    from woodstar.runtime.plan import Weight

T = TypeVar("T")

_WORKING_BYTES = 8 * weights.PIECE_BYTES  # for a piece as it is read, widened, quantized and packed


@dataclass(frozen=True)
class Model:
    """`memory` is laid out as `manifest.layout` says. A model with no tokenizer has no `vocab`."""

    name: str
    manifest: Manifest
    memory: Bytes
    vocab: Vocab | None


def find_model(model: str | Path) -> Source:
    """`resolve`, but no weights are downloaded for settings that Woodstar cannot run."""

    def check_config(folder: Path) -> None:
        from woodstar.convert.folder_config import read_folder_config

        read_folder_config(folder)

    return resolve(model, check_config=check_config)


def load_model(
    model: str | Path,
    *,
    quant: str,
    experts_per_token: int | None,
    tokenizer: str | Path | None,
    disabled_passes: Sequence[str],
) -> Model:
    borrowed = None if tokenizer is None else resolve(tokenizer, weights=False)  # before the model's long download
    source = find_model(model)
    quant = explicit_quant(quant, source.path)  # so that both spellings share their entries
    words = borrowed or source
    both = replace(source, files=source.files + words.files)
    # Other passes may read the weights in another order.
    packing = {"quant": quant} | ({"disabled_passes": sorted(disabled_passes)} if disabled_passes else {})
    planning = packing | {"experts_per_token": experts_per_token, "tokenizer": tokenizer and words.name}
    manifest_entry = cache.Entry("plan", both, planning)
    weights_entry = cache.Entry("weights", source, packing)

    manifest = _open(manifest_entry, lambda path: Manifest.decode(path.read_bytes()))
    memory = None if manifest is None else _open_weights(weights_entry, manifest)
    if manifest is not None and memory is not None:
        return Model(source.name, manifest, memory, load_vocab(words) if manifest.has_tokenizer else None)

    from woodstar.convert import open_checkpoint

    checkpoint = open_checkpoint(source.path, quant)  # which refuses most bad files before the compiler's slow import

    from woodstar.llm.building import build_manifest

    manifest, tensors = build_manifest(
        checkpoint, experts_per_token, words.path if tokenizer else None, disabled_passes
    )
    vocab = load_vocab(words) if manifest.has_tokenizer else None
    memory = _open_weights(weights_entry, manifest)
    if memory is None:
        memory = _pack_weights(weights_entry, source, manifest, tensors, checkpoint)
    with suppress(cache.Unavailable):
        manifest_entry.save(manifest.encode())
    return Model(source.name, manifest, memory, vocab)


def _open(entry: cache.Entry, read: Callable[[Path], T]) -> T | None:
    """None if the entry is missing, or was damaged and has been discarded."""
    path = entry.find()
    if path is None:
        return None
    try:
        return read(path)
    except FileNotFoundError:  # another process has just evicted it
        return None
    except ValueError:
        note(f"The cache's file {path} is damaged, so it will be made again.")
        entry.discard()
        return None
    except OSError as error:
        raise WoodstarError(f"Cannot map {path}: {error.strerror}. Check the limits that `ulimit -a` shows.") from None


def _open_weights(entry: cache.Entry, manifest: Manifest) -> Bytes | None:
    return _open(entry, lambda path: weights.map_file(path, manifest.layout))


def _pack_weights(
    entry: cache.Entry, source: Source, manifest: Manifest, tensors: "Sequence[Weight]", checkpoint: "Checkpoint"
) -> Bytes:
    size, free = manifest.layout.size, available_memory()

    def write(file: BinaryIO) -> None:
        note(f"Preparing {source.name}, once: it takes {show_size(size)} of disk, and as much memory when it runs.")
        if size > free:
            note(f"Only {show_size(free)} of memory is free, so it will be read from disk as it runs, which is slow.")
        weights.write_file(file, tensors, checkpoint)

    if free < (working := min(_WORKING_BYTES, 8 * size)):
        raise WoodstarError(
            f"Preparing {source.name} needs {show_size(working)} of memory, but {show_size(free)} is free."
        )
    try:
        entry.create(size, write)
    except cache.Unavailable as error:
        obstacle = str(error)
    else:
        if (memory := _open_weights(entry, manifest)) is not None:
            return memory
        obstacle = "its file there is damaged or gone"

    if size + working > free:
        raise WoodstarError(
            f"{source.name} needs {show_size(size)} of disk in the cache, but {obstacle}; or else as much memory, but "
            f"{show_size(free)} is free. Point WOODSTAR_CACHE at a disk with room, or choose a smaller model."
        )
    note(f"The cache can't hold {source.name}: {obstacle}. Preparing it in {show_size(size)} of memory instead.")
    try:
        return weights.fill_memory(tensors, checkpoint)
    except OSError as error:
        raise WoodstarError(f"Cannot take {show_size(size)} of memory for {source.name}: {error.strerror}.") from None
