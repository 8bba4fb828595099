"""A language model's bundle."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from woodstar.bundle.chat_format import NoChat, reduce_template
from woodstar.convert import open_checkpoint
from woodstar.errors import WoodstarError
from woodstar.formats.bundle import Bundle, Kind, bundle_kind, write_bundle
from woodstar.formats.quants import QUANTS
from woodstar.llm import bundled, weights
from woodstar.llm import options as check
from woodstar.llm.building import build_manifest, compile_weights
from woodstar.llm.chat import read_template_file
from woodstar.llm.loading import find_model, refuse_changes
from woodstar.llm.manifest import Manifest
from woodstar.llm.plain_values import plain
from woodstar.llm.routing import Routing
from woodstar.progress import note
from woodstar.store import resolve
from woodstar.store.space import require_disk
from woodstar.vocab import Vocab, image_bytes, load_vocab

_MOST_POSITIONS = 1 << 24


def write_language(
    model: str | Path,
    output: Path,
    quant: str,
    *,
    experts_per_token: object,
    tokenizer: object,
    chat_template: object,
    chat_template_kwargs: object,
    routing: object,
) -> None:
    check.choice("quant", quant, QUANTS)
    experts = check.optional_count("experts_per_token", experts_per_token)
    changes = _template_changes(chat_template, chat_template_kwargs)
    counts = None if routing is None else Routing.read(check.file_name("routing", routing))
    words = None if tokenizer is None else resolve(check.model_name("tokenizer", tokenizer), weights=False)
    source, sections = find_model(model), {}
    if bundle_kind(source.path) is None:
        checkpoint = open_checkpoint(source.path, quant)
        manifest = build_manifest(checkpoint, experts, words.path if words else None, ())
        vocab = load_vocab(words or source) if manifest.has_tokenizer else None
    else:
        refuse_changes(source.path, quant, experts, words)
        old = Bundle.open(source.path)
        old.verify()  # or damage would get a fresh checksum
        checkpoint, experts = bundled.read_checkpoint(old)
        _, plan, layout = compile_weights(checkpoint, experts, ())
        manifest = replace(bundled.read_manifest(old, with_plan=False), plan=plan, layout=layout)
        vocab = Vocab(old.sections["vocab"]) if manifest.has_tokenizer else None
        sections = {name: old.sections[name].tobytes() for name in old.sections.keys() & {"routing"}}
    manifest = replace(manifest, template=manifest.template | changes)
    layout = manifest.layout

    sections["language"] = _language_section(manifest, vocab)
    choices = manifest.choices_with(vocab)
    if suppressed := [id for id in manifest.sampling.suppressed if 0 <= id < choices]:
        sections["suppress"] = struct.pack(f"<{len(suppressed)}i", *suppressed)
    if counts:
        sections["routing"] = counts.shares(layout, source.name).tobytes()
    if vocab is not None:
        sections["vocab"] = image_bytes(vocab).tobytes()
        try:
            sections["chat"] = reduce_template(manifest.template, vocab, source.name)
        except NoChat as reason:
            sections["no chat"] = str(reason).encode()
            note(f"In C, the bundle will have no chat. {reason}")
    require_disk(f"The bundle of {source.name}", layout.size, output, "Choose another disk, or a smaller quant.")
    write_bundle(
        output,
        Kind.LANGUAGE,
        plan=manifest.plan,
        extents=[(tensor.offset, tensor.size) for tensor in layout.tensors],
        record=bundled.make_record(manifest, checkpoint, experts),
        sections=sections,
        body=weights.pieces(layout, checkpoint, layout.size),
        resident=layout.resident,
    )


def _template_changes(template: object, variables: object) -> dict[str, object]:
    changes: dict[str, object] = {}
    if template is not None:
        changes["templates"] = {"default": read_template_file(check.file_name("chat_template", template))}
    if variables is not None:
        if not isinstance(variables, Mapping):
            raise WoodstarError(f"A template's variables must be a dict, not {type(variables).__name__}.")
        changes["variables"] = plain(variables)
    return changes


def _language_section(manifest: Manifest, vocab: Vocab | None) -> bytes:
    """ws_language in native/api/model.h, and then the end tokens."""
    sampling, ends = manifest.sampling, sorted(id for id in manifest.ends_with(vocab) if 0 <= id < manifest.outputs)
    return struct.pack(
        f"<5q4fq{len(ends)}i",
        min(manifest.context, _MOST_POSITIONS),
        manifest.outputs,
        manifest.choices_with(vocab),
        sampling.top_k,
        sampling.repetition_window,
        sampling.temperature if sampling.sample else 0,
        max(sampling.top_p, 1e-30),  # to C, 0 is off
        sampling.min_p,
        sampling.repetition_penalty,
        len(ends),
        *ends,
    )
