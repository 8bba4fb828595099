"""Builds a vocabulary image from the files that models come with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.gguf import read_gguf
from woodstar.formats.json_file import read_json_object
from woodstar.formats.source_file import SourceFile, foreign
from woodstar.vocab.image import write_image
from woodstar.vocab.importers import folder, gguf, sentencepiece, tokenizer_json

_JSON, _MODEL = "tokenizer.json", "tokenizer.model"


def build_image(path: Path) -> bytes:
    """`path` is a GGUF file, a Hugging Face folder, a tokenizer.json or a tokenizer.model."""
    if not path.is_dir():
        return _from_file(path, None)
    for name in (_JSON, _MODEL):
        if (path / name).is_file():
            return _from_file(path / name, folder.read_config(path))
    raise WoodstarError(f"{path} has neither {_JSON} nor {_MODEL}. Copy one there from the model's repository.")


def _from_file(path: Path, config: folder.Config | None) -> bytes:
    file = SourceFile(path)
    start = file.read(0, min(file.size, 64)).tobytes()
    if start.startswith(b"GGUF") or path.suffix.lower() == ".gguf":
        metadata = read_gguf(path).metadata
        with _naming(path):
            return write_image(gguf.read(metadata))
    if path.suffix != ".model" and start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        document = read_json_object(path)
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


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The importers raise clauses that name no file."""
    try:
        yield
    except WoodstarError as error:
        raise WoodstarError(f"The tokenizer in {path} cannot be used: {str(error).rstrip('.')}.") from None
