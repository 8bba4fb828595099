"""Writes a vocabulary in the format that a file's ending names."""

import json
from collections.abc import Callable
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.whole_file import write_whole
from woodstar.vocab import contents
from woodstar.vocab.exporters.c_header import c_header
from woodstar.vocab.importers import tsv
from woodstar.vocab.vocabulary import Vocab, image_bytes, native_image


def _image(vocab: Vocab, path: Path) -> bytes:
    return image_bytes(vocab).tobytes()


def _lz4(vocab: Vocab, path: Path) -> bytes:
    """A standard frame, which the `lz4` program unpacks. The image has a checksum of its own."""
    from lz4 import frame

    packed: bytes = frame.compress(image_bytes(vocab).data, frame.COMPRESSIONLEVEL_MAX, frame.BLOCKSIZE_MAX4MB)
    return packed


def _header(vocab: Vocab, path: Path) -> bytes:
    is_packed = path.stem.lower().endswith(".lz4")
    return c_header(path.name.partition(".")[0], (_lz4 if is_packed else _image)(vocab, path))


def _tokenizer_json(vocab: Vocab, path: Path) -> bytes:
    document = contents.document(vocab)
    if document["model"]["type"] == "LongestMatch":
        raise WoodstarError(
            f"Cannot write {path}: this vocabulary encodes by longest match, which tokenizer.json has no model for. "
            "Write .vocab or .tsv."
        )
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _table(vocab: Vocab, path: Path) -> bytes:
    texts = contents.token_texts(vocab)
    for id in native_image(vocab).control_ids():
        texts[id] = vocab.id_to_token(id).encode()
    scores = contents.scores(vocab) or [0.0] * len(texts)
    rows = (f"{id}\t{tsv.escape(text)}\t{scores[id]}\n" for id, text in enumerate(texts))
    return "".join(rows).encode()


FORMATS: dict[str, Callable[[Vocab, Path], bytes]] = {
    ".vocab": _image,
    ".lz4": _lz4,
    ".json": _tokenizer_json,
    ".tsv": _table,
    ".h": _header,
}


def save(vocab: Vocab, path: Path) -> None:
    """Any other ending gets the image."""
    data = FORMATS.get(path.suffix.lower(), _image)(vocab, path)
    write_whole(path, data)
