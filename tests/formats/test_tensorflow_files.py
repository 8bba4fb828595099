"""Limits and corners of checkpoints and constants. tests/saved_models has TensorFlow's own files."""

import pytest

from tests.fuzz import tables
from tests.saved_models.graphs import shape
from woodstar import WoodstarError
from woodstar.formats import protobuf_wire, sorted_table
from woodstar.formats.tensorflow_schema import MESSAGES
from woodstar.formats.tensorflow_tensors import read_tensor

SCALAR = {"dtype": 1, "size": 4, "crc32c": 0}


def checkpoint(folder, entries):
    tables.write({"header": {"num_shards": 1}, "entries": entries, "data": ["1234"]}, [], folder)
    return folder


@pytest.mark.parametrize(
    ("limit", "most", "message"),
    [
        ("MAX_ENTRIES", 9, "10 entries"),
        ("MAX_BYTES", 9000, "bytes of names"),
        ("MAX_BYTES", 99, "bytes, and the limit"),
    ],
)
def test_an_index_past_a_limit(tmp_path, monkeypatch, limit, most, message):
    path = checkpoint(tmp_path, {f"{'x' * 1000}{number}": SCALAR for number in range(9)}) / "variables.index"
    assert len(sorted_table.read_table(path)) == 10
    monkeypatch.setattr(sorted_table, limit, most)
    with pytest.raises(WoodstarError, match=message):
        sorted_table.read_table(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"x" * 4097: SCALAR}, "does not fit its block"),
        ({"x": SCALAR | {"shape": shape([1] * 33)}}, "33 axes"),
        ({"x": {"dtype": 1, "shape": shape([0, 2**62, 4])}}, "values in one tensor"),
        ({"x": {"dtype": 1, "slices": [{}] * 2}}, "lacks a slice"),
    ],
)
def test_a_variable_that_cannot_be(tmp_path, entries, message):
    with pytest.raises(WoodstarError, match=message):
        tables.read(checkpoint(tmp_path, entries))


def test_a_graph_past_the_limit(tmp_path, monkeypatch):
    tables.write({"constants": [{"dtype": 1}]}, [], tmp_path)
    monkeypatch.setattr(protobuf_wire, "MAX_BYTES", 5)
    with pytest.raises(WoodstarError, match="bytes, and the limit is 5"):
        tables.read(tmp_path)


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ({"dtype": 4, "int_val": [300, -1]}, [44, 255, 255]),
        ({"dtype": 23, "uint64_val": [1, 2**64 - 1]}, [1, 2**64 - 1, 2**64 - 1]),
        ({"dtype": 19, "half_val": [0x13C00]}, [1.0] * 3),
        ({"dtype": 7, "string_val": [b"a\0"]}, [b"a\0"] * 3),
        ({"dtype": 7}, [b""] * 3),
        ({"dtype": 10}, [False] * 3),
    ],
)
def test_listed_values_wrap_and_the_last_repeats(tmp_path, fields, values):
    assert read_tensor(tmp_path, MESSAGES["Tensor"](tensor_shape=shape([3]), **fields)).tolist() == values
