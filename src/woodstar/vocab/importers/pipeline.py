"""The parts of a tokenizer.json around its model: normalizer, pre-tokenizer, post-processor and decoder."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab import regex
from woodstar.vocab.definition import Behavior, Decoder, Nfc, Prepend, Replace, Rewrite, Split, Stage, When
from woodstar.vocab.image import MAX_STAGES, MAX_TOKEN_BYTES
from woodstar.vocab.importers import split_rules
from woodstar.vocab.importers.fields import field, items, unsupported

Part = dict[str, Any]

_BEHAVIORS = {
    "Isolated": Behavior.ISOLATED,
    "Removed": Behavior.REMOVED,
    "MergedWithPrevious": Behavior.WITH_PREVIOUS,
    "MergedWithNext": Behavior.WITH_NEXT,
    "Contiguous": Behavior.CONTIGUOUS,
}
_SCHEMES = {"always": When.MISSING, "first": When.MISSING_AT_START, "never": None}


def _flattened(document: Part, name: str, children: str) -> Iterator[tuple[str, Part]]:
    """A part's steps with their types, taken out of any Sequences."""
    waiting = [field(document, name, dict)] if document.get(name) is not None else []
    for _ in range(MAX_STAGES):
        if not waiting:
            return
        part = waiting.pop()
        if (kind := field(part, "type", str)) == "Sequence":
            waiting += reversed(items(part, children, dict))
        else:
            yield kind, part
    raise WoodstarError(f"its {name} has {MAX_STAGES} steps or more")


def _short_text(part: Part, name: str) -> str:
    text = field(part, name, str)
    if not 0 < len(text) <= MAX_TOKEN_BYTES:
        raise unsupported(f"a {part['type']} whose {name} has {len(text):,} characters")
    return text


def _replacement(part: Part) -> Replace:
    pattern = field(part, "pattern", dict)
    if "Regex" in pattern:
        raise unsupported("Replace with a regular expression")
    return Replace(_short_text(part | pattern, "String"), _short_text(part, "content"))


def _behavior(part: Part) -> Behavior:
    name = field(part, "behavior", str, "Isolated")
    if name not in _BEHAVIORS:
        raise unsupported(f"the split behavior {name!r:.80}")
    return _BEHAVIORS[name]


def _prepend_scheme(part: Part) -> When | None:
    scheme = field(part, "prepend_scheme", str, "always" if field(part, "add_prefix_space", bool, True) else "never")
    if scheme not in _SCHEMES:
        raise unsupported(f"the prepend_scheme {scheme!r:.80}")
    return _SCHEMES[scheme]


def read_normalizer(document: Part) -> list[Rewrite]:
    stages: list[Rewrite] = []
    for kind, part in _flattened(document, "normalizer", "normalizers"):
        if kind == "NFC":
            stages.append(Nfc())
        elif kind == "Prepend":
            stages.append(Prepend(_short_text(part, "prepend")))
        elif kind == "Replace":
            stages.append(_replacement(part))
        else:
            raise unsupported(f"the normalizer {kind!r:.80}")
    return stages


def _stages(kind: str, part: Part) -> Iterator[Stage]:
    if kind == "ByteLevel":
        if field(part, "add_prefix_space", bool):
            yield Prepend(" ", When.MISSING)
        if field(part, "use_regex", bool, True):
            yield split_rules.pattern(split_rules.GPT2)
    elif kind == "Metaspace":
        mark = _short_text(part, "replacement")
        yield Replace(" ", mark)
        if (when := _prepend_scheme(part)) is not None:
            yield Prepend(mark, when)
        if field(part, "split", bool, True):
            yield Split(regex.literal(mark), Behavior.WITH_NEXT)
    elif kind == "Split":
        given = field(part, "pattern", dict)
        pattern = (
            regex.parse(field(given, "Regex", str)) if "Regex" in given else regex.literal(field(given, "String", str))
        )
        yield Split(pattern, _behavior(part), field(part, "invert", bool, False))
    elif kind == "Digits":
        yield split_rules.digits(individual=field(part, "individual_digits", bool))
    elif kind == "Punctuation":
        yield split_rules.punctuation(_behavior(part))
    else:
        raise unsupported(f"the pre-tokenizer {kind!r:.80}")


def read_splitter(document: Part) -> tuple[list[Stage], bool]:
    """The pre-tokenizer's stages, and whether it is byte-level."""
    stages: list[Stage] = []
    byte_level = False
    for kind, part in _flattened(document, "pre_tokenizer", "pretokenizers"):
        if byte_level and kind in ("ByteLevel", "Metaspace"):
            raise unsupported(f"{kind} after ByteLevel")
        for stage in _stages(kind, part):
            stages.append(replace(stage, on_bytes=byte_level) if isinstance(stage, Split) else stage)
        byte_level |= kind == "ByteLevel"
    return stages, byte_level


def read_surroundings(document: Part) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after one text."""
    templates = []
    for kind, part in _flattened(document, "post_processor", "processors"):
        if kind == "TemplateProcessing":
            templates.append(part)
        elif kind != "ByteLevel":  # which changes only offsets
            raise unsupported(f"the post-processor {kind!r:.80}")
    if not templates:
        return [], []
    sides: list[list[int]] = [[]]
    for piece in items(templates[0], "single", dict):
        if "Sequence" in piece:
            sides.append([])
        else:
            name = field(field(piece, "SpecialToken", dict), "id", str)
            sides[-1] += items(field(field(templates[0], "special_tokens", dict), name, dict), "ids", int)
    if len(sides) != 2 or len(templates) > 1:
        raise unsupported("a TemplateProcessing that does not hold the text exactly once")
    return sides[0], sides[1]


def read_decoder(document: Part) -> Decoder:
    if document.get("decoder") is None:
        return Decoder(separator=" ", strip_space=True)
    decoder = Decoder()
    previous = ""
    for kind, part in _flattened(document, "decoder", "decoders"):
        if kind == "ByteLevel" and not previous:
            decoder = Decoder(byte_letters=True)
        elif kind == "Metaspace" and not previous:
            spaces = (Replace(_short_text(part, "replacement"), " "),)
            decoder = Decoder(replacements=spaces, strip_first_token=_prepend_scheme(part) is not None)
        elif kind == "Replace" and previous in ("", "Replace"):
            decoder = replace(decoder, replacements=(*decoder.replacements, _replacement(part)))
        elif kind == "ByteFallback" and previous in ("", "Replace", "Metaspace"):
            decoder = replace(decoder, byte_tokens=True)
        elif (
            kind == "Strip"
            and previous == "Fuse"
            and [part.get(key) for key in ("content", "start", "stop")] == [" ", 1, 0]
        ):
            decoder = replace(decoder, strip_space=True)
        elif kind != "Fuse" or decoder.strip_space or decoder.strip_first_token:
            raise unsupported(f"the decoder {kind!r:.80}" + f" as it is set after {previous}" * bool(previous))
        previous = kind
    return decoder
