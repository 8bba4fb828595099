"""A compiled model, and its form in the cache.

That file is a header, a line of JSON, the plan, and then the weights that could not stay in the model's own files.
It holds nothing of a table that is only gathered from, so reading it takes the same time for any size of table.
"""

import json
import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from woodstar.formats.blocks import Bytes
from woodstar.formats.bundle import Bundle
from woodstar.formats.extent import Extent
from woodstar.formats.signature import Bag, Signature, TensorSpec
from woodstar.runtime.selection import ProductShape
from woodstar.store.fingerprints import file_identity

ALIGNMENT = 64
_HEADER = struct.Struct("<Q")  # the length of the JSON and the plan


class Outdated(Exception):
    """A file that the model refers to has changed."""


@dataclass(frozen=True)
class Prepared:
    """`weights` are in the plan's order. `files` has the identity of each file that the model refers to.

    `sources` are the plan's, for generated kernels, and `products` the shapes that there are kernels to choose for.
    """

    plan: bytes
    signatures: dict[str, Signature]
    weights: list[Extent | Bytes]
    files: dict[Path, list[int]]
    sources: list[str]
    products: list[ProductShape]

    def mapped_weights(self, mapped: Callable[[Path], Bytes]) -> list[Bytes]:
        return [each.bytes_in(mapped(each.path)) if isinstance(each, Extent) else each for each in self.weights]

    def pieces(self, folder: Path) -> list[bytes | Bytes]:
        """The file, in order. Paths are relative to `folder`, since a model may be reached by several routes."""
        places: list[tuple[str | None, int, int]] = []
        arrays: list[bytes | Bytes] = []
        end = 0
        for weight in self.weights:
            if isinstance(weight, Extent):
                places.append((os.path.relpath(weight.path, folder), weight.offset, weight.nbytes))
            else:
                places.append((None, end, weight.size))
                arrays += weight, _padding(weight.size)
                end += weight.size + len(arrays[-1])
        fields = {
            "signatures": signatures_as_json(self.signatures),
            "weights": places,
            "sources": self.sources,
            "products": self.products,
            "files": {os.path.relpath(path, folder): identity for path, identity in self.files.items()},
        }
        body = json.dumps(fields).encode() + b"\n" + self.plan
        return [_HEADER.pack(len(body)), body, _padding(_HEADER.size + len(body)), *arrays]

    @classmethod
    def read(cls, file: Bytes, folder: Path) -> Self:
        end = _HEADER.size + _HEADER.unpack_from(file.data)[0]
        line, plan = file[_HEADER.size : end].tobytes().split(b"\n", 1)
        fields = json.loads(line)
        files = {folder / name: identity for name, identity in fields["files"].items()}
        if any(file_identity(path) != identity for path, identity in files.items()):
            raise Outdated
        arrays = file[end + -end % ALIGNMENT :]
        weights: list[Extent | Bytes] = [
            arrays[offset : offset + size] if name is None else Extent(folder / name, offset, "uint8", (size,))
            for name, offset, size in fields["weights"]
        ]
        products = [ProductShape(*each) for each in fields["products"]]
        return cls(plan, _read_signatures(fields["signatures"]), weights, files, fields["sources"], products)

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> Self:
        """It has no `sources`: a bundle is untrusted, and they would become machine code."""
        with bundle.reading() as record:
            weights = [Extent(bundle.path, bundle.body_start + at, "uint8", (size,)) for at, size in bundle.extents()]
            return cls(bundle.plan(), _read_signatures(record["signatures"]), [*weights], {}, [], [])


def signatures_as_json(signatures: Mapping[str, Signature]) -> Any:
    return [asdict(signature, dict_factory=_with_plain_default) for signature in signatures.values()]


def _read_signatures(listed: Any) -> dict[str, Signature]:
    return {each["name"]: _signature(**each) for each in listed}


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def _with_plain_default(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: _encoded(value) if name == "default" else value for name, value in fields}


def _encoded(default: Any) -> Any:
    """JSON has no bytes."""
    if isinstance(default, list):
        return list(map(_encoded, default))
    return {"latin-1": default.decode("latin-1")} if isinstance(default, bytes) else default


def _decoded(default: Any) -> Any:
    if isinstance(default, list):
        return list(map(_decoded, default))
    return default["latin-1"].encode("latin-1") if isinstance(default, dict) else default


def _specs(listed: list[Any]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(x["name"], x["dtype"], tuple(x["shape"]), _decoded(x["default"]), _specs(x["features"]))
        for x in listed
    )


def _signature(name: str, inputs: list[Any], outputs: list[Any], bags: list[Any], merging: Any) -> Signature:
    roles = merging and tuple(map(tuple, merging))
    return Signature(name, _specs(inputs), _specs(outputs), tuple(Bag(**fields) for fields in bags), roles)
