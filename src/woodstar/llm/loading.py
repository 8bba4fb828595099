"""From a model's name to what runs it. Each of its three parts comes from the cache, or is made and left there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING

from woodstar.errors import WoodstarError
from woodstar.formats.blocks import Bytes
from woodstar.formats.bundle import Bundle, bundle_kind
from woodstar.formats.checkpoint import Checkpoint, Place
from woodstar.formats.huge_pages import with_gaps_filled
from woodstar.formats.quants import explicit_quant
from woodstar.llm import weights
from woodstar.llm.budget import Budget, Needs, plan_budget
from woodstar.llm.manifest import Manifest
from woodstar.progress import note, note_text_only
from woodstar.store import Source, cache, resolve
from woodstar.store.fingerprints import file_identity
from woodstar.store.sizes import show_size
from woodstar.store.space import available_memory
from woodstar.vocab import Vocab, image_bytes, load_vocab

if TYPE_CHECKING:
    from woodstar.llm.weights import Layout

_WORKING_BYTES = 8 * weights.PIECE_BYTES  # for a piece as it is read, widened, quantized and packed


@dataclass(frozen=True)
class Model:
    """`memory` is laid out as `manifest.layout` says. A model with no tokenizer has no `vocab`.

    If its budget has a pool, `memory` ends before the weights that can be paged, and `places` says where those are.
    """

    source: Source
    identities: list[list[int]]  # of its files, before any was read
    manifest: Manifest
    vocab: Vocab | None
    budget: Budget | None
    memory: Bytes
    places: Sequence[Place] = ()
    bundle: Bundle | None = None

    def require_unchanged(self) -> None:
        """A pool and a bundle open their files by name more than once, and must not get parts of two models."""
        if (self.places or self.bundle) and _identities(self.source) != self.identities:
            raise WoodstarError(f"{self.source.name} changed while it was being loaded. Load it again.")


def _identities(source: Source) -> list[list[int]]:
    return list(map(file_identity, source.files))


def find_model(model: str | Path) -> Source:
    """`resolve`, but no weights are downloaded for settings that Woodstar cannot run."""

    def check_config(folder: Path) -> None:
        from woodstar.convert.encoders import read_encoder_config
        from woodstar.convert.folder_config import read_folder_config

        if not read_encoder_config(folder):
            read_folder_config(folder)

    return resolve(model, check_config=check_config)


def load_model(
    model: str | Path,
    needs: Needs,
    *,
    quant: str,
    experts_per_token: int | None,
    tokenizer: str | Path | None,
    disabled_passes: Sequence[str],
) -> Model:
    borrowed = None if tokenizer is None else resolve(tokenizer, weights=False)  # before the model's long download
    source = find_model(model)
    identities = _identities(source)
    if bundle_kind(source.path) is not None:
        refuse_changes(source.path, quant, experts_per_token, tokenizer)
        return _load_bundle(source, identities, needs)
    quant = explicit_quant(quant, source.path)  # so that both spellings share their entries
    words = borrowed or source
    both = replace(source, files=source.files + words.files)
    # Other passes may read the weights in another order.
    packing = {"quant": quant} | ({"disabled_passes": sorted(disabled_passes)} if disabled_passes else {})
    planning = packing | {"experts_per_token": experts_per_token, "tokenizer": tokenizer and words.name}
    manifest_entry = cache.Entry("plan", both, planning)
    weights_entry = cache.Entry("weights", source, packing)

    @once
    def checkpoint() -> Checkpoint:
        from woodstar.convert import open_model

        return open_model(source.path, quant)

    manifest = cached = Manifest.decode(encoded) if (encoded := manifest_entry.read()) else None
    if manifest is None:
        manifest = _build(checkpoint(), experts_per_token, words, bool(tokenizer), disabled_passes)
    if manifest.encoder and (needs.memory or experts_per_token):
        raise WoodstarError(f"{source.name} is an encoder, which has no memory budget and no experts. Leave those out.")
    if unread := ", ".join(manifest.unread_settings):
        note(f"{source.name} sets {unread}. Woodstar ignores that, so answers may differ from transformers'.")
    layout = manifest.layout
    vocab = load_vocab(words) if manifest.has_tokenizer else None
    if borrowed and vocab and 2 * len(vocab) < manifest.outputs:  # models pad their outputs by far less
        note(
            f"{borrowed.name} has {len(vocab):,} tokens, and the model has {manifest.outputs:,}. "
            "With a tokenizer that it was not trained on, a model writes nonsense."
        )
    if not weights_entry.find():
        checkpoint()  # now, so that the budget counts its memory
    elif cached and cached.text_only:  # opening the model says so otherwise
        note_text_only(source.path)
    vocab_bytes = len(image_bytes(vocab)) if vocab else 0
    budget = None if manifest.encoder else plan_budget(source.name, manifest, needs, vocab_bytes=vocab_bytes)
    end = layout.resident if budget and budget.pool_bytes else layout.size

    def from_cache() -> tuple[Bytes, list[Place]] | None:
        if (path := weights_entry.find()) is None:
            return None
        try:
            return _from_file(path, 0, layout, end)
        except FileNotFoundError:  # another process has just evicted it
            return None
        except OSError as error:
            raise _unmappable(path, error) from None

    found = from_cache() or _prepare_weights(weights_entry, source, layout, end, checkpoint(), from_cache)
    if cached is None:
        with suppress(cache.Unavailable):
            manifest_entry.save(manifest.encode())
    return Model(source, identities, manifest, vocab, budget, *found)


def _build(
    checkpoint: Checkpoint, experts_per_token: int | None, words: Source, borrows: bool, disabled_passes: Sequence[str]
) -> Manifest:
    """Opening the checkpoint has refused most bad files, before the compiler's slow import."""
    from woodstar.convert.encoders import EncoderCheckpoint

    if isinstance(checkpoint, EncoderCheckpoint):
        from woodstar.llm.encoder_building import build_encoder_manifest

        return build_encoder_manifest(checkpoint, load_vocab(words), disabled_passes)
    from woodstar.llm.building import build_manifest

    return build_manifest(checkpoint, experts_per_token, words.path if borrows else None, disabled_passes)


def refuse_changes(bundle: Path, quant: str, experts_per_token: object, tokenizer: object) -> None:
    if quant not in ("auto", "original") or experts_per_token or tokenizer:
        raise WoodstarError(
            f"{bundle} is a bundle, whose quant, experts per token and tokenizer are fixed. "
            "Give those when compiling the model that it was made from."
        )


def _load_bundle(source: Source, identities: list[list[int]], needs: Needs) -> Model:
    from woodstar.llm.bundled import read_manifest

    bundle = Bundle.open(source.path)
    manifest = read_manifest(bundle)
    layout, vocab = manifest.layout, Vocab(bundle.sections["vocab"]) if "vocab" in bundle.sections else None
    budget = plan_budget(source.name, manifest, needs, vocab_bytes=0)
    end = layout.resident if budget and budget.pool_bytes else layout.size
    try:
        found = _from_file(source.path, bundle.body_start, layout, end)
    except OSError as error:
        raise _unmappable(source.path, error) from None
    return Model(source, identities, manifest, vocab, budget, *found, bundle)


def _from_file(path: Path, start: int, layout: "Layout", end: int) -> tuple[Bytes, list[Place]]:
    places = [Place(path, start + tensor.offset, in_panels=True) for tensor in layout.tensors if tensor.offset >= end]
    return weights.map_file(path, start, end), places


def _unmappable(path: Path, error: OSError) -> WoodstarError:
    return WoodstarError(f"Cannot map {path}: {error.strerror}. Check the limits that `ulimit -a` shows.")


def _prepare_weights(
    entry: cache.Entry,
    source: Source,
    layout: "Layout",
    end: int,
    checkpoint: Checkpoint,
    from_cache: Callable[[], tuple[Bytes, list[Place]] | None],
) -> tuple[Bytes, list[Place]]:
    """The weights up to `end` in memory, and the places of the others."""
    size, free, pages = layout.size, available_memory(), end < layout.size

    def in_memory() -> Bytes:
        try:
            return weights.fill_memory(layout, checkpoint, end)
        except OSError as error:
            raise WoodstarError(
                f"Cannot take {show_size(end)} of memory for {source.name}: {error.strerror}."
            ) from None

    def pieces() -> Iterator[bytes | Bytes]:
        running = "" if pages else ", and as much memory when it runs"
        note(f"Preparing {source.name}, once: it takes {show_size(size)} of disk{running}.")
        if end > free:
            note(f"Only {show_size(free)} of memory is free, so it will be read from disk as it runs, which is slow.")
        yield from with_gaps_filled(weights.pieces(layout, checkpoint, size))

    if free < (working := min(_WORKING_BYTES, 8 * size)):
        raise WoodstarError(
            f"Preparing {source.name} needs {show_size(working)} of memory, but {show_size(free)} is free."
        )
    # The pool can pack experts as it reads them, so a model that is too large for memory is not written out again.
    places = [place for tensor in layout.pageable if (place := checkpoint.tensors[tensor.name].place)]
    if pages and len(places) == len(layout.pageable):
        return in_memory(), places
    try:
        entry.create(size, pieces())
    except cache.Unavailable as error:
        obstacle = str(error)
    else:
        if found := from_cache():
            return found
        obstacle = "its file there is damaged or gone"

    if pages or size + working > free:
        instead = "more memory than its budget" if pages else f"as much memory, but {show_size(free)} is free"
        raise WoodstarError(
            f"{source.name} needs {show_size(size)} of disk in the cache, but {obstacle}; or else {instead}. "
            "Point WOODSTAR_CACHE at a disk with room, or choose a smaller model."
        )
    note(f"The cache can't hold {source.name}: {obstacle}. Preparing it in {show_size(size)} of memory instead.")
    return in_memory(), []
