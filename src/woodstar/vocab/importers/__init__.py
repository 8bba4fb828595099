"""Builds a vocabulary image from the files that models come with."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from woodstar.errors import WoodstarError
from woodstar.formats.gguf import read_gguf
from woodstar.formats.json_file import MAX_JSON_BYTES, parse_json_object
from woodstar.formats.source_file import SourceFile, foreign
from woodstar.vocab.container import limit
from woodstar.vocab.image import MAX_TOKENS, write_image
from woodstar.vocab.importers import folder, gguf, sentencepiece, tokenizer_json, tsv, wordpiece

MAX_LIST_BYTES = 256_000_000
_JSON, _MODEL, _LIST = "tokenizer.json", "tokenizer.model", "vocab.txt"


def build_image(path: Path) -> bytes:
    """`path` is a GGUF file, a Hugging Face folder, a tokenizer.json, a tokenizer.model, a vocab.txt or a TSV file."""
    if not path.is_dir():
        return _from_file(path, None)
    for name in (_JSON, _MODEL, _LIST):
        if (path / name).is_file():
            return _from_file(path / name, folder.read_config(path))
    raise WoodstarError(f"{path} has no {_JSON}, {_MODEL} or {_LIST}. Copy one there from the model's repository.")


def _from_file(path: Path, config: folder.Config | None) -> bytes:
    file = SourceFile(path)
    start, suffix = file.start(64), path.suffix.lower()
    if start.startswith(b"GGUF") or suffix == ".gguf":
        metadata = read_gguf(path).metadata
        with _naming(path):
            return write_image(gguf.read(metadata))
    if suffix in (".txt", ".tsv") and start and not start.startswith(b"version https://git-lfs"):
        with _naming(path):
            lines = _lines(file)
            definition = tsv.read(lines) if suffix == ".tsv" else wordpiece.read(lines, config or {})
    elif suffix != ".model" and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        data = file.whole(MAX_JSON_BYTES)
        with _naming(path):  # each token is a key, and parsing millions of those takes seconds
            limit(data.count(b'":'), MAX_TOKENS, "tokens and other keys")
        document = parse_json_object(data, path)
        with _naming(path):
            definition = tokenizer_json.read(document)
    elif start.startswith(b"\n"):  # the tag of a SentencePiece model's first piece
        with _naming(path):
            definition = sentencepiece.read(file, config or {})
    else:
        raise foreign(file, "tokenizer")
    with _naming(path):
        if config is not None:
            folder.apply_config(definition, config, is_sentencepiece=path.name == _MODEL)
        return write_image(definition)


def _lines(file: SourceFile) -> list[str]:
    """Only a line feed, a carriage return or both end a line. Unicode's other separators occur in tokens."""
    limit(file.size, MAX_LIST_BYTES, "bytes")
    data = file.read(0, file.size)
    limit(max(int(np.count_nonzero(data == end)) for end in b"\n\r"), MAX_TOKENS, "lines")
    lines = data.tobytes().removeprefix(codecs.BOM_UTF8).splitlines()
    decoded: list[str] = []
    try:
        decoded.extend(line.decode() for line in lines)
    except UnicodeDecodeError:
        raise WoodstarError(f"line {len(decoded) + 1} is not UTF-8. Save the file in that encoding") from None
    return decoded


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The importers raise clauses that name no file."""
    try:
        yield
    except WoodstarError as error:
        raise WoodstarError(f"The tokenizer in {path} cannot be used: {str(error).rstrip('.')}.") from None
