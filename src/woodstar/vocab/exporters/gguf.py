"""A vocabulary as GGUF's `tokenizer.ggml.*` keys.

GGUF only names a split rule, and knows a few options. So each form that it has is tried in turn, and the first that
encodes a varied text as the vocabulary does is taken.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.vocab import contents
from woodstar.vocab.definition import Definition, Part
from woodstar.vocab.image import write_image
from woodstar.vocab.importers import gguf, pipeline
from woodstar.vocab.importers.sentencepiece import Kind
from woodstar.vocab.importers.split_rules import GGUF_RULES
from woodstar.vocab.vocabulary import Vocab, native_image

_KEY = "tokenizer.ggml."
_TRIAL = (
    "It's 1234567 of 89, and THEY'LL say i'VE paid $20.25 (or 3%).\n\n  def camelCase(x_1):\r\n\t\treturn  a/b//\n"
    "Cafe\u0301 café naïve Größe ÉCOLE «Привет, мир!» 你好，世界。2024年 こんにちは 안녕하세요 नमस्ते दुनिया مرحبا ١٢٣ "
    "🦉🙂 a  1   b .net #include <stdio.h>...\n/usr/bin !!!\n\n\n   \n 100000 1990 x2 and the end  "
)


def tokenizer_metadata(vocab: Vocab, outputs: int, architecture: str) -> dict[str, Any]:
    """The list of tokens is padded to `outputs`, the rows of the model's table. Special ids are not included."""
    document = contents.document(vocab)
    model = document["model"]
    if model["type"] != "BPE":
        raise WoodstarError(f"GGUF has no form for a language model's {model['type']} vocabulary")
    if any(vocab.id_to_token(id) in model["vocab"] for id in range(outputs, len(vocab))):
        raise WoodstarError(f"it has {len(vocab):,} tokens, and the model only {outputs:,}")
    tokens, kinds = _tokens(vocab, document, outputs, architecture)
    common = {"tokens": tokens, "token_type": np.array(kinds, np.int32)}
    common |= {"add_bos_token": bool(native_image(vocab).prefix), "add_eos_token": bool(native_image(vocab).suffix)}
    expected = vocab.encode(_TRIAL)
    for form in _forms(document, tokens, architecture):
        metadata = {_KEY + key: value for key, value in (form | common).items()}
        definition = gguf.read(metadata | {"general.architecture": architecture})
        exported = Vocab(np.frombuffer(write_image(definition), np.uint8))
        if exported.encode(_TRIAL) == expected:
            _compare_added_tokens(vocab, exported, document, outputs)
            return metadata
    raise WoodstarError("GGUF has no name for the way in which it splits text")


def _compare_added_tokens(vocab: Vocab, exported: Vocab, document: Part, outputs: int) -> None:
    """GGUF cannot say that a token takes the spaces beside it, or that no space is put after one."""
    for token in document["added_tokens"]:
        text = f"a {token['content']} b{token['content']}c"
        if token["id"] < outputs and exported.encode(text, parse_special=True) != vocab.encode(
            text, parse_special=True
        ):
            note(
                f"GGUF cannot say how text next to {token['content']!r:.40} is encoded, so the file will differ there "
                "from the folder, as any GGUF file of this model does. --tokenizer FOLDER brings the folder's back."
            )
            return


def _tokens(vocab: Vocab, document: Part, outputs: int, architecture: str) -> tuple[list[str], list[Kind]]:
    model, added = document["model"], {token["id"]: token for token in document["added_tokens"]}
    byte_tokens = {f"<0x{byte:02X}>" for byte in range(256)} if model["byte_fallback"] else set()

    def kind_of(id: int, token: str) -> Kind:
        if not token:
            return Kind.UNUSED
        if token in byte_tokens:
            return Kind.BYTE
        if byte_tokens and token == model["unk_token"]:
            return Kind.UNKNOWN
        if id in added and added[id]["special"]:
            return Kind.USER_DEFINED if token in gguf.GEMMA_MARKERS and architecture == "gemma4" else Kind.CONTROL
        # llama.cpp prints a user-defined token as it is spelled. Gemma's runs of spaces also come from merges.
        return Kind.USER_DEFINED if id in added and token.strip("▁") else Kind.NORMAL

    tokens = [vocab.id_to_token(id) if id < len(vocab) else "" for id in range(outputs)]
    return [token or f"[PAD{id}]" for id, token in enumerate(tokens)], [kind_of(*each) for each in enumerate(tokens)]


def _forms(document: Part, tokens: list[str], architecture: str) -> Iterator[dict[str, Any]]:
    merges = document["model"]["merges"]
    own, listed = _with_parts(document), [" ".join(pair) for pair in merges]
    if not own.byte_level:
        # SentencePiece has no list of merges. It makes the token with the best score, so a rank serves as one.
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
        scores = np.array([-ranks.get(token, len(merges)) for token in tokens], np.float32)
        if architecture == "gemma4":
            yield {"model": "gemma4", "scores": scores, "merges": listed, "add_space_prefix": False}
        yield from ({"model": "llama", "scores": scores, "add_space_prefix": adds} for adds in (True, False))
        return

    def unlikeness(name: str) -> tuple[bool, bool, bool]:
        rule = GGUF_RULES[name]
        steps = _with_parts({"pre_tokenizer": {"type": "Sequence", "pretokenizers": rule.steps}}).splitter
        return steps != own.splitter, rule.nfc != bool(own.normalizer), rule.ignore_merges != own.ignore_merges

    own.ignore_merges = document["model"]["ignore_merges"]
    rules = list(GGUF_RULES.values())
    first_names = [name for at, (name, rule) in enumerate(GGUF_RULES.items()) if rules.index(rule) == at]
    for name in sorted(first_names, key=unlikeness):
        yield {"model": "gpt2", "pre": name, "merges": listed}


def _with_parts(document: Part) -> Definition:
    definition = Definition([], {})
    pipeline.set_parts(definition, document)
    return definition
