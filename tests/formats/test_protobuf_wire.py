import io
import tracemalloc

import pytest
from google.protobuf.any_pb2 import Any
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.type_pb2 import Option, Type

from woodstar import WoodstarError
from woodstar.formats.protobuf_wire import LARGE_BYTES, payload_of, read_message

PAYLOADS = {"google.protobuf.Any.value"}


def read(path, message_type=Type):
    return read_message(path, message_type, payloads=PAYLOADS, kind="test")


def sample(*payloads):
    options = [Option(name=f"o{i}", value=Any(type_url="t", value=value)) for i, value in enumerate(payloads)]
    return Type(name="n" * 2000, options=options, oneofs=["last"])


def test_large_payloads_are_located_and_all_else_is_kept(tmp_path):
    path = tmp_path / "m.pb"
    payloads = b"a" * LARGE_BYTES, b"b" * (LARGE_BYTES + 1), b"", bytes(range(256)) * 300
    path.write_bytes(sample(*payloads).SerializeToString())
    message = read(path)
    assert [option.value.value for option in message.options] == [payloads[0], b"", b"", b""]
    for option, payload in zip(message.options, payloads, strict=True):
        place = payload_of(option.value)
        assert (place is not None) == (len(payload) > LARGE_BYTES)
        if place:
            assert place.field == "value"
            option.value.value = path.read_bytes()[place.offset : place.offset + place.size]
    message.DiscardUnknownFields()
    assert message == sample(*payloads)


def test_a_payload_is_never_copied(tmp_path):
    path = tmp_path / "m.pb"
    path.write_bytes(sample(bytes(8_000_000)).SerializeToString())
    tracemalloc.start()
    message = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 + io.DEFAULT_BUFFER_SIZE and message.ByteSize() < 3000


def test_a_payload_given_twice_keeps_protobufs_meaning(tmp_path):
    path = tmp_path / "m.pb"
    path.write_bytes(Any(value=bytes(5000)).SerializeToString() + Any(value=b"wins").SerializeToString())
    message = read(path, Any)
    assert message.value == b"wins" and payload_of(message) is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (sample(bytes(5000)).SerializeToString()[:-100], "cut short"),
        (b"\xff" * 20, "does not end"),
        (b"<html>", "no field starts"),
        (b"\x22\x02\xff\xff", "no test file"),
    ],
    ids=["empty", "pointer", "cut", "endless", "text", "inner"],
)
def test_bad_files_are_named(tmp_path, data, words):
    path = tmp_path / "m.pb"
    path.write_bytes(data)
    with pytest.raises(WoodstarError, match=rf"m\.pb.*{words}"):
        read(path)


def test_nesting_is_limited(tmp_path):
    data = DescriptorProto(name="n" * 2000).SerializeToString()
    for _ in range(1500):
        data = b"\x1a" + bytes([len(data) & 0x7F | 0x80, len(data) >> 7]) + data
    (tmp_path / "m.pb").write_bytes(data)
    with pytest.raises(WoodstarError, match="nest more than 100 deep"):
        read(tmp_path / "m.pb", DescriptorProto)
