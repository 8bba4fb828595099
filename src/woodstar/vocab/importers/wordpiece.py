"""BERT's WordPiece: from vocab.txt, and from the same tokens in a GGUF file."""

from collections.abc import Iterable, Mapping
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab.definition import AddedToken, Definition, Model
from woodstar.vocab.importers import pipeline
from woodstar.vocab.importers.fields import field, unsupported
from woodstar.vocab.importers.folder import named_tokens

_ROLES = ("unk", "cls", "sep", "pad", "mask")
_CONTINUATION = "##"


def read(lines: list[str], config: Mapping[str, Any]) -> Definition:
    """`config` is the folder's tokenizer_config.json."""
    kind = field(config, "tokenizer_class", str, "")
    if any(name in kind for name in ("Japanese", "Bertweet", "Phobert", "RoFormer", "Esm")):
        raise unsupported(f"the tokenizer class {kind!r:.80}")
    for option, usual in ("do_basic_tokenize", True), ("never_split", None):
        if (config.get(option, usual) or None) != usual:
            raise unsupported(f"{option} = {config[option]!r:.80}")
    tokens = [line.rstrip("\t ") for line in lines]
    while tokens and not tokens[-1]:
        tokens.pop()
    definition = from_tokens(tokens, config)
    if definition.unknown is None:
        raise WoodstarError("it has no [UNK], so it is no WordPiece vocabulary with a token on each line")
    return definition


def from_tokens(tokens: list[str], config: Mapping[str, Any], special: Iterable[str] = ()) -> Definition:
    """Of equal tokens the last counts. Unless `config` tells, a vocabulary with no capital letter is uncased."""
    pieces = {token: id for id, token in enumerate(tokens) if token}
    definition = Definition(tokens, pieces, Model.WordPiece, continuation=_CONTINUATION, longest_word=100)
    definition.silent = {id for id, token in enumerate(tokens) if not token}
    named = {role: named_tokens(dict(config)).get(f"{role}_token", f"[{role.upper()}]") for role in _ROLES}
    for token in pieces.keys() & {*named.values(), *special}:
        definition.added[token] = AddedToken(pieces[token], token, special=True)
    definition.unknown, definition.padding = pieces.get(named["unk"]), pieces.get(named["pad"])

    has_capitals = any(token.isalpha() and token.isascii() and not token.islower() for token in tokens)
    lowercase = field(config, "do_lower_case", bool, not has_capitals)
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": field(config, "tokenize_chinese_chars", bool, True),
        "strip_accents": field(config, "strip_accents", bool, lowercase),
        "lowercase": lowercase,
    }
    ends = {role: [named[role], pieces[named[role]]] for role in ("cls", "sep") if named[role] in pieces}
    parts = {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends} if len(ends) == 2 else None,
        "decoder": {"type": "WordPiece", "prefix": _CONTINUATION, "cleanup": True},
    }
    pipeline.set_parts(definition, parts)
    return definition
