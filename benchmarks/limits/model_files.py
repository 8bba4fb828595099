"""GGUF, safetensors, JSON, TensorFlow's checkpoints, bundles and importance matrices. Large files are mostly holes."""

import json
import struct
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.limits.cases import Attempt, growth, refusal


def _formats(name: str) -> Any:
    """Only the case's own process pays for the import."""
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"woodstar.formats.{module}"), attribute)


def _file(path: Path, start: bytes, size: int = 0) -> Path:
    with path.open("wb") as file:
        file.write(start)
        file.truncate(max(size, len(start)))
    return path


def _past(name: str, limit: str, reader: str, says: str, start: Callable[[int], bytes], size: int | None = 0) -> None:
    """`start` gets one more than the limit, and gives the file's first bytes. With `size` None, it is that long."""

    @refusal(name, says=says)
    def case(folder: Path) -> Iterator[Attempt]:
        count = _formats(limit) + 1
        yield partial(_formats(reader), _file(folder / "file", start(count), count if size is None else size))


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _gguf(rest: bytes = b"", *, tensors: int = 0, keys: int = 0) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def _key(name: str, layout: str, *values: int) -> bytes:
    return _gguf(_text(name) + struct.pack(f"<{layout}", *values), keys=1)


def _tensor(*sizes: int) -> bytes:
    return _gguf(_text("t") + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, 0, 0), tensors=1)


def _safetensors(header: object) -> bytes:
    return _text(json.dumps(header))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _table(entries: bytes) -> bytes:
    def sealed(rows: bytes) -> bytes:
        block = rows + bytes(5)  # no restart points, and no compression
        return block + struct.pack("<I", _formats("checksums.masked_crc")([block]))

    handle = b"\0" + _varint(len(entries) + 4)
    data, index = sealed(entries), sealed(bytes([0, 0, len(handle)]) + handle)
    footer = bytes(2) + _varint(len(data)) + _varint(len(index) - 5)
    return data + index + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def _long_keys(total: int) -> bytes:
    shared = _varint(4000) + b"\0\0"
    return _table(b"\0" + _varint(4000) + bytes(4001) + shared * (total // 4000))


def _bundle(head: int, sections: int = 0) -> bytes:
    return b"WSBUNDLE" + struct.pack("<IIQ6Q", 1, 1, 0, 1 << 31, head, 1 << 31, 0, 0, sections)


def _nested_messages(depth: int) -> bytes:
    """A tensor's description, whose component is another. Only large ones are entered."""
    message = b"\x0a" + _varint(2000) + bytes(2000)
    for tag in [b"\x12", b"\x2a"] * depth:
        message = tag + _varint(len(message)) + message
    return message


_GGUF, _JSON, _TABLE = "gguf.read_gguf", "json_file.read_json_object", "sorted_table.read_table"
_SAFETENSORS, _GIGABYTES = "safetensors.read_safetensors", 1 << 31
_past(
    "a GGUF header's bytes",
    "gguf.MAX_HEADER_BYTES",
    _GGUF,
    "bytes of header",
    lambda n: _key("a", "IQ", 8, n),
    _GIGABYTES,
)
_past("GGUF keys", "gguf.MAX_KEYS", _GGUF, "metadata keys", lambda n: _gguf(keys=n), _GIGABYTES)
_past("GGUF tensors", "gguf.MAX_TENSORS", _GGUF, "tensors, and", lambda n: _gguf(tensors=n), _GIGABYTES)
_past("GGUF strings", "gguf.MAX_STRINGS", _GGUF, "strings in", lambda n: _key("a", "IIQ", 9, 8, n), _GIGABYTES)
_past(
    "GGUF inner arrays",
    "gguf.MAX_INNER_ARRAYS",
    _GGUF,
    "arrays within",
    lambda n: _key("a", "IIQ", 9, 9, n),
    _GIGABYTES,
)
_past("GGUF nesting", "gguf.MAX_NESTING", _GGUF, "levels of", lambda n: _key("a", "I" + "IQ" * n, 9, *[9, 1] * n))
_past("a GGUF tensor's axes", "gguf.MAX_RANK", _GGUF, "axes", lambda n: _tensor(*[1] * n))
_past("GGUF parts", "gguf.MAX_PARTS", _GGUF, "parts, and", lambda n: _key("split.count", "II", 4, n))
_past("a stored tensor's values", "source_file.MAX_TENSOR_VALUES", _GGUF, "values in one", lambda n: _tensor(0, n))
_past("a JSON file's bytes", "json_file.MAX_JSON_BYTES", _JSON, "bytes, and", lambda _: b"{", None)
_past("a JSON file's items", "json_file.MAX_JSON_ITEMS", _JSON, "items of", lambda n: b"[" + b"[]," * (n // 2))
_past("a JSON file's nesting", "json_file.MAX_JSON_DEPTH", _JSON, "nests", lambda n: b"[" * n + b"0" + b"]" * n)
_past(
    "a safetensors header's bytes",
    "json_file.MAX_JSON_BYTES",
    _SAFETENSORS,
    "bytes of header",
    lambda n: struct.pack("<Qc", n, b"{"),
    _GIGABYTES,
)
_past(
    "a safetensors tensor's axes",
    "safetensors.MAX_RANK",
    _SAFETENSORS,
    "no valid dtype, shape",
    lambda n: _safetensors({"t": {"dtype": "F32", "shape": [0] * n, "data_offsets": [0, 0]}}),
)
_past(
    "safetensors shards",
    "safetensors.MAX_SHARDS",
    "safetensors.read_index",
    "shards, and",
    lambda n: json.dumps({"weight_map": {number: str(number) for number in range(n)}}).encode(),
)
_past("a checkpoint index's bytes", "sorted_table.MAX_BYTES", _TABLE, "bytes, and", lambda _: b"", None)
_past("a checkpoint index's entries", "sorted_table.MAX_ENTRIES", _TABLE, "entries", lambda n: _table(bytes(3 * n)))
_past("a checkpoint index's names", "sorted_table.MAX_BYTES", _TABLE, "bytes of names", _long_keys)
_past(
    "a variable's name",
    "sorted_table.MAX_KEY_BYTES",
    _TABLE,
    "does not fit",
    lambda n: _table(b"\0" + _varint(n) + bytes(n + 1)),
)
_past("an importance matrix's bytes", "imatrix.MAX_BYTES", "imatrix.read_imatrix", "bytes, and", lambda _: b"", None)
_past(
    "an importance matrix's entries",
    "gguf.MAX_TENSORS",
    "imatrix.read_imatrix",
    "is not a",
    lambda n: struct.pack("<I", n),
    1 << 30,
)


@refusal("a bundle's head", says="bytes of head")
def _bundle_head(folder: Path) -> Iterator[Attempt]:
    path = _file(folder / "m.wsb", _bundle(_formats("bundle.MAX_HEAD_BYTES") + 1), 1 << 31)
    yield partial(_formats("bundle.Bundle").open, path)


@refusal("a bundle's sections, in Python", says="damaged in its header")
def _bundle_sections(folder: Path) -> Iterator[Attempt]:
    path = _file(folder / "m.wsb", _bundle(1 << 20, _formats("bundle.MAX_SECTIONS") + 1), 1 << 31)
    yield partial(_formats("bundle.Bundle").open, path)


@refusal("the name of a file within a model", says="no valid name")
def _name_of_a_file(folder: Path) -> Iterator[Attempt]:
    yield partial(_formats("inside.inside"), folder, "a/" * _formats("inside.MAX_NAME_BYTES"))


def _message(path: Path, name: str) -> Attempt:
    message, payloads = _formats("tensorflow_schema.MESSAGES")[name], _formats("tensorflow_schema.PAYLOADS")
    return partial(_formats("protobuf_wire.read_message"), path, message, payloads=payloads, kind="graph")


@refusal("a protobuf file's bytes", says="bytes, and the limit")
def _protobuf_bytes(folder: Path) -> Iterator[Attempt]:
    yield _message(_file(folder / "m.pb", b"", _formats("protobuf_wire.MAX_BYTES") + 1), "Graph")


@refusal("a protobuf file's nesting", says="nest more than")
def _protobuf_nesting(folder: Path) -> Iterator[Attempt]:
    yield _message(_file(folder / "m.pb", _nested_messages(_formats("protobuf_wire.MAX_DEPTH"))), "TensorInfo")


def _constant(folder: Path, *sizes: int) -> Attempt:
    fields = {"dtype": 1, "tensor_shape": {"dim": [{"size": size} for size in sizes]}, "float_val": [1]}
    tensor = _formats("tensorflow_schema.MESSAGES")["Tensor"](**fields)
    return partial(_formats("tensorflow_tensors.read_tensor"), folder, tensor)


@refusal("a TensorFlow constant's repeats", says="repeats a value")
def _repeats(folder: Path) -> Iterator[Attempt]:
    yield _constant(folder, _formats("tensorflow_tensors.MAX_REPEATED_ELEMENTS") + 1)


@refusal("a stored TensorFlow tensor's axes", says="axes in one")
def _axes(folder: Path) -> Iterator[Attempt]:
    yield _constant(folder, *[1] * (_formats("tensorflow_tensors.MAX_RANK") + 1))


@growth("a GGUF header, in tokens", usual=250_000)
def _gguf_header(folder: Path, size: int) -> Iterator[Attempt]:
    tokens = b"".join(_text(f"token {number}") for number in range(size))
    yield partial(_formats(_GGUF), _file(folder / "m.gguf", _key("tokens", "IIQ", 9, 8, size) + tokens))


@growth("a safetensors header, in tensors", usual=10_000)
def _safetensors_header(folder: Path, size: int) -> Iterator[Attempt]:
    header = {f"t{n}": {"dtype": "F32", "shape": [1], "data_offsets": [4 * n, 4 * n + 4]} for n in range(size)}
    yield partial(_formats(_SAFETENSORS), _file(folder / "m.safetensors", _safetensors(header), 1 << 30))


@growth("writing a cache entry, in MB", usual=50, memory=1)
def _cache_entry(folder: Path, size: int) -> Iterator[Attempt]:
    from woodstar.store import cache, resolve

    entry = cache.Entry("weights", resolve(_file(folder / "m.gguf", b"")))
    yield lambda: entry.create(size * 10**6, (bytes(10**6) for _ in range(size)))


@growth("finding a cache entry 1,000 times, in MB", usual=50, time=1, memory=1)
def _cache_hit(folder: Path, size: int) -> Iterator[Attempt]:
    from woodstar.store import cache, resolve

    entry = cache.Entry("weights", resolve(_file(folder / "m.gguf", b"")))
    entry.create(size * 10**6, (bytes(10**6) for _ in range(size)))
    yield lambda: [entry.find() for _ in range(1000)]


@refusal("an encoder's modules", says="modules, not 1 to")
def _modules(folder: Path) -> Iterator[Attempt]:
    from tests.encoders.cases import CASES
    from woodstar.convert import open_model
    from woodstar.convert.sentence_modules import MAX_MODULES

    (CASES["bert"].write(folder) / "modules.json").write_text(json.dumps([{}] * (MAX_MODULES + 1)))
    yield partial(open_model, folder, "auto")
