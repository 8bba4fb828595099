"""A SavedModel's variables, with the sorted table that indexes them, and the constants in its graph's wire format."""

import struct
import tarfile

from tests.fuzz.mutation import edited
from tests.saved_models.graphs import ARCHIVE, shape
from woodstar.formats.checksums import masked_crc
from woodstar.formats.protobuf_wire import read_message
from woodstar.formats.sorted_table import read_table
from woodstar.formats.tensor_bundle import Bundle, adjoin
from woodstar.formats.tensorflow_schema import MESSAGES, PAYLOADS
from woodstar.formats.tensorflow_tensors import as_array, read_tensor

_CONSTANTS = [
    {"dtype": 1, "tensor_shape": shape([20, 16]), "tensor_content": 1280},
    {"dtype": 14, "tensor_shape": shape([600]), "tensor_content": 1200},
    {"dtype": 19, "tensor_shape": shape([3]), "tensor_content": 6},
    {"dtype": 19, "tensor_shape": shape([2, 2]), "half_val": [15360, 1]},
    {"dtype": 7, "tensor_shape": shape([3]), "string_val": [1100, 2]},
    {"dtype": 4, "tensor_shape": shape([4]), "int_val": [1, 200]},
    {"dtype": 9, "tensor_shape": shape([]), "int64_val": [5]},
    {"dtype": 23, "tensor_shape": shape([2]), "uint64_val": [1, 2**63]},
    {"dtype": 10, "tensor_shape": shape([2, 0]), "bool_val": [True]},
    {"dtype": 2, "tensor_shape": shape([5]), "double_val": [0.5]},
]


def seeds(folder):
    yield {"constants": _CONSTANTS}
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, (x for x in archive if "/variables/variables." in x.name), filter="data")
    for index in sorted(folder.rglob("variables.index"), reverse=True):
        table = read_table(index)
        header = _fields(MESSAGES["BundleHeader"].FromString(table.pop(b"")))
        entries = {key.decode("latin-1"): _fields(MESSAGES["BundleEntry"].FromString(x)) for key, x in table.items()}
        data = [path.read_bytes() for path in sorted(index.parent.glob("*.data-*"))]
        if sum(map(len, data)) < 20_000:
            yield {"header": header, "entries": entries, "data": [each.decode("latin-1") for each in data]}
    yield from ({"constants": [constant]} for constant in _CONSTANTS)


def _fields(value):
    if isinstance(value, int):
        return value
    if hasattr(value, "ListFields"):
        return {field.name: _fields(each) for field, each in value.ListFields()}
    return list(map(_fields, value))


def write(tree, edits, folder):
    if "constants" in tree:
        nodes = [{"attr": {"value": {"tensor": _tensor(**fields)}}} for fields in tree["constants"]]
        (folder / "model.pb").write_bytes(*edited([MESSAGES["Graph"](node=nodes).SerializeToString()], edits))
        return
    rows = [(b"", MESSAGES["BundleHeader"](**tree["header"]).SerializeToString())]
    rows += [
        (key.encode("latin-1"), MESSAGES["BundleEntry"](**x).SerializeToString()) for key, x in tree["entries"].items()
    ]
    places = [[edit for edit in edits if edit[0] // 15 == place] for place in range(4)]
    file, handles = b"", []
    for block in edited([_block(rows[:2]), _block(rows[2:] or rows)], places[0]):
        handles.append((b"last", _varints(len(file), len(block))))
        file += _sealed(block)
    [index] = edited([_block(handles)], places[1])
    [footer] = edited([_varints(0, 0, len(file), len(index)).ljust(40, b"\0")], places[2])
    (folder / "variables.index").write_bytes(file + _sealed(index) + footer + struct.pack("<Q", 0xDB4775248B80FB57))
    for number, data in enumerate(edited([each.encode("latin-1") for each in tree["data"]], places[3])):
        (folder / f"variables.data-{number:05}-of-{len(tree['data']):05}").write_bytes(data)


def _tensor(tensor_content=0, string_val=(), **others):
    """The tree has only the lengths of byte strings."""
    return others | {
        "tensor_content": bytes(tensor_content % 5000),
        "string_val": [bytes(n % 5000) for n in string_val],
    }


def _varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        while number > 127:
            encoded.append(number & 127 | 128)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _block(rows):
    block, last = b"", b""
    for key, value in rows:
        shared = next((at for at, pair in enumerate(zip(last, key, strict=False)) if pair[0] != pair[1]), 0)
        block, last = block + _varints(shared, len(key) - shared, len(value)) + key[shared:] + value, key
    return block + struct.pack("<II", 0, 1)


def _sealed(block):
    return block + struct.pack("<BI", 0, masked_crc([block, b"\0"]))


def read(folder):
    if (path := folder / "model.pb").exists():
        for node in read_message(path, MESSAGES["Graph"], payloads=PAYLOADS, kind="graph").node:
            as_array(read_tensor(path, node.attr["value"].tensor))
        return
    bundle = Bundle(folder / "variables")
    for name in filter(None, read_table(bundle.path)):
        for piece in adjoin(bundle.read(name)[1]):
            as_array(piece.values)
    bundle.verify()
