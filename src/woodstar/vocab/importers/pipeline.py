"""The parts of a tokenizer.json around its model: normalizer, pre-tokenizer, post-processor and decoder."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab import regex, unicode
from woodstar.vocab.definition import (
    Behavior,
    Decoder,
    Definition,
    MapCharacters,
    NormalForm,
    Part,
    Precompiled,
    Prepend,
    Replace,
    Rewrite,
    Split,
    Stage,
    Strip,
    When,
)
from woodstar.vocab.image import MAX_TOKEN_BYTES
from woodstar.vocab.importers.fields import field, items, unsupported
from woodstar.vocab.importers.split_rules import GPT2
from woodstar.vocab.regex import Characters, Choice, Repeat
from woodstar.vocab.stages import MAX_STAGES

_PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_BEHAVIORS = {
    "Isolated": Behavior.ISOLATED,
    "Removed": Behavior.REMOVED,
    "MergedWithPrevious": Behavior.WITH_PREVIOUS,
    "MergedWithNext": Behavior.WITH_NEXT,
    "Contiguous": Behavior.CONTIGUOUS,
}
_SCHEMES = {"always": When.MISSING, "first": When.MISSING_AT_START, "never": None}
_CLEANUP = (
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    *((f" {suffix}", suffix) for suffix in ("n't", "'m")),
    (" do not", " don't"),
    *((f" {suffix}", suffix) for suffix in ("'s", "'ve", "'re")),
)


def set_parts(definition: Definition, document: Mapping[str, Any]) -> None:
    """Gives a definition all that follows from these four parts of a tokenizer.json. Any may be missing."""
    definition.parts = parts = {name: document.get(name) for name in _PARTS}
    steps = _flattened(parts, "normalizer", "normalizers")
    definition.normalizer = [replace(stage, name=kind) for kind, part in steps for stage in _rewrites(kind, part)]
    definition.splitter, definition.byte_level = _read_splitter(parts)
    definition.decoder = _read_decoder(parts)
    if definition.byte_level and definition.decoder.continuation is not None:
        raise unsupported("the decoder 'WordPiece' after ByteLevel")
    definition.prefix, definition.suffix = read_surroundings(parts)
    processors = _flattened(parts, "post_processor", "processors")
    definition.trim_offsets = any(part.get("trim_offsets") is True for _, part in processors)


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


def _short_text(part: Part, name: str, least: int = 1) -> str:
    text = field(part, name, str)
    if not least <= len(text) <= MAX_TOKEN_BYTES:
        raise unsupported(f"a {part['type']} whose {name} has {len(text):,} characters")
    return text


def _pattern(given: Part) -> regex.Node:
    return regex.parse(field(given, "Regex", str)) if "Regex" in given else regex.literal(field(given, "String", str))


def _replacement(part: Part) -> Replace:
    given, new = field(part, "pattern", dict), _short_text(part, "content", least=0)
    if (source := field(given, "Regex", str, "")).startswith(r"\A"):
        rest = regex.parse(source[2:])
        if not isinstance(rest, Choice):  # of which only the first option would be anchored
            return Replace(rest, new, anchored=True)
    return Replace(_pattern(given), new)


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


def _bert_rewrites(part: Part) -> Iterator[Rewrite]:
    cleans, pads = field(part, "clean_text", bool), field(part, "handle_chinese_chars", bool)
    lowers = field(part, "lowercase", bool)
    strips = field(part, "strip_accents", bool, lowers)
    if cleans or pads:
        control, space, chinese = (unicode.named_set(f"bert_{name}") for name in ("control", "space", "chinese"))
        yield MapCharacters(deleted=control * cleans, blanked=space * cleans, padded=chinese * pads)
    if strips:
        yield NormalForm(composed=False)
    if strips or lowers:
        lowercase = unicode.strings("lowercase") if lowers else {}
        yield MapCharacters(deleted=unicode.named_set("bert_accent") * strips, replaced=lowercase)


def _rewrites(kind: str, part: Part) -> Iterator[Rewrite]:
    match kind:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            yield NormalForm(composed=kind.endswith("C"), compatible="K" in kind)
        case "Lowercase":
            yield MapCharacters(replaced=unicode.strings("lowercase"))
        case "StripAccents":
            yield MapCharacters(deleted=unicode.named_set("accent"))
        case "Nmt":
            yield MapCharacters(deleted=unicode.named_set("nmt_control"), blanked=unicode.named_set("nmt_space"))
        case "BertNormalizer":
            yield from _bert_rewrites(part)
        case "Strip":
            yield Strip(field(part, "strip_left", bool), field(part, "strip_right", bool))
        case "Prepend":
            yield Prepend(_short_text(part, "prepend"))
        case "Replace":
            yield _replacement(part)
        case "Precompiled":
            try:
                yield Precompiled(base64.b64decode(field(part, "precompiled_charsmap", str), validate=True))
            except ValueError:
                raise WoodstarError("its precompiled_charsmap is not Base64") from None
        case _:
            raise unsupported(f"the normalizer {kind!r:.80}")


def _only(*options: regex.Node) -> Split:
    """Keeps the matches, and drops what is between them."""
    return Split(Choice(options), Behavior.REMOVED, invert=True)


def _run_outside(characters: int) -> Repeat:
    return Repeat(Characters(unicode.EVERYTHING ^ characters), 1, None)


def _splitting(kind: str, part: Part) -> Iterator[Stage]:
    spaces = unicode.named_set("strip")
    match kind:
        case "ByteLevel":
            if field(part, "add_prefix_space", bool):
                yield Prepend(" ", When.MISSING)
            if field(part, "use_regex", bool, True):
                yield Split(regex.parse(GPT2))
        case "Metaspace":
            mark = _short_text(part, "replacement")
            if (when := _prepend_scheme(part)) is not None:
                yield Prepend(mark, when)
            yield Replace(regex.literal(" "), mark)
            if field(part, "split", bool, True):
                yield Split(regex.literal(mark), Behavior.WITH_NEXT)
        case "Split":
            yield Split(_pattern(field(part, "pattern", dict)), _behavior(part), field(part, "invert", bool, False))
        case "Digits":
            behavior = Behavior.ISOLATED if field(part, "individual_digits", bool) else Behavior.CONTIGUOUS
            yield Split(Characters(unicode.named_set("Digits")), behavior)
        case "Punctuation":
            yield Split(Characters(unicode.named_set("Punctuation")), _behavior(part))
        case "CharDelimiterSplit":
            yield Split(regex.literal(_short_text(part, "delimiter")), Behavior.REMOVED)
        case "WhitespaceSplit":
            yield _only(_run_outside(spaces))
        case "Whitespace":
            word = unicode.named_set("single_word")
            yield _only(Repeat(Characters(word), 1, None), _run_outside(word | spaces))
        case "BertPreTokenizer":
            punctuation = unicode.named_set("Punctuation")
            yield _only(Characters(punctuation), _run_outside(punctuation | spaces))
        case _:
            raise unsupported(f"the pre-tokenizer {kind!r:.80}")


def _read_splitter(document: Part) -> tuple[list[Stage], bool]:
    """The pre-tokenizer's stages, and whether it is byte-level."""
    stages: list[Stage] = []
    byte_level = False
    for kind, part in _flattened(document, "pre_tokenizer", "pretokenizers"):
        if byte_level and kind in ("ByteLevel", "Metaspace"):
            raise unsupported(f"{kind} after ByteLevel")
        for stage in _splitting(kind, part):
            stages.append(
                replace(stage, name=kind, on_bytes=byte_level)
                if isinstance(stage, Split)
                else replace(stage, name=kind)
            )
        byte_level |= kind == "ByteLevel"
    return stages, byte_level


def read_surroundings(document: Part) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after one text."""
    found = []
    for kind, part in _flattened(document, "post_processor", "processors"):
        if kind == "TemplateProcessing":
            found.append(_template_sides(part))
        elif kind in ("BertProcessing", "RobertaProcessing"):
            first, last = (items({name: field(part, name, list)[1:]}, name, int) for name in ("cls", "sep"))
            found.append((first, last))
        elif kind != "ByteLevel":  # which changes only offsets
            raise unsupported(f"the post-processor {kind!r:.80}")
    if len(found) > 1:
        raise unsupported("two post-processors that add tokens")
    return found[0] if found else ([], [])


def read_pair_form(document: Part) -> list[tuple[int | str, int]] | None:
    """How the post-processor joins two texts: ids, "A" and "B", each with its type id. None if it doesn't say."""
    before, after = read_surroundings(document)
    for kind, part in _flattened(document, "post_processor", "processors"):
        first: list[int | str] = [*before, "A", *after]
        second: list[int | str] = ["B", *after]
        if kind == "BertProcessing":
            return [(piece, role) for role, pieces in enumerate((first, second)) for piece in pieces]
        if kind == "RobertaProcessing":
            return [(piece, 0) for piece in (*first, *after, *second)]
        if kind == "TemplateProcessing":
            form: list[tuple[int | str, int]] = []
            for piece in items(part, "pair", dict, []):
                entry = field(piece, "Sequence" if "Sequence" in piece else "SpecialToken", dict)
                name, role = field(entry, "id", str), field(entry, "type_id", int, 0)
                form += [(name, role)] if "Sequence" in piece else [(id, role) for id in _template_ids(part, name)]
            return form if sorted(piece for piece, _ in form if isinstance(piece, str)) == ["A", "B"] else None
    return None


def _template_ids(template: Part, name: str) -> list[int]:
    return items(field(field(template, "special_tokens", dict), name, dict), "ids", int)


def _template_sides(template: Part) -> tuple[list[int], list[int]]:
    sides: list[list[int]] = [[]]
    for piece in items(template, "single", dict):
        if "Sequence" in piece:
            sides.append([])
        else:
            sides[-1] += _template_ids(template, field(field(piece, "SpecialToken", dict), "id", str))
    if len(sides) != 2:
        raise unsupported("a TemplateProcessing that does not hold the text exactly once")
    return sides[0], sides[1]


def _read_decoder(document: Part) -> Decoder:
    if document.get("decoder") is None:
        return Decoder(separator=" ", strip_space=True)
    decoder = Decoder()
    previous = ""
    for kind, part in _flattened(document, "decoder", "decoders"):
        if kind == "ByteLevel" and not previous:
            decoder = Decoder(byte_letters=True)
        elif kind == "Metaspace" and not previous:
            spaces = ((_short_text(part, "replacement"), " "),)
            decoder = Decoder(replacements=spaces, strip_first_token=_prepend_scheme(part) is not None)
        elif kind == "WordPiece" and not previous:
            cleanup = _CLEANUP * field(part, "cleanup", bool)
            decoder = Decoder(separator=" ", continuation=field(part, "prefix", str), replacements=cleanup)
        elif kind == "BPEDecoder" and not previous:
            ending = _short_text(part, "suffix")
            decoder = Decoder(ending=ending, replacements=((ending, " "),))
        elif kind == "Replace" and previous in ("", "Replace") and "String" in field(part, "pattern", dict):
            change = _short_text(part | part["pattern"], "String"), _short_text(part, "content", least=0)
            decoder = replace(decoder, replacements=(*decoder.replacements, change))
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
