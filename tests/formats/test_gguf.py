import os
import struct

import gguf
import numpy as np
import pytest

from tests.tiny_models import sizes_for, tiny_model
from woodstar.errors import WoodstarError
from woodstar.formats.blocks import BLOCK_TYPES
from woodstar.formats.gguf import read_gguf, split_parts


def text(value):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("<Q", len(data)) + data


def key(name, kind, payload):
    return text(name) + struct.pack("<I", kind) + payload


def entry(name, sizes=(8,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def raw_file(path, keys=(), entries=(), *, version=3, data=bytes(256)):
    header = b"GGUF" + struct.pack("<IQQ", version, len(entries), len(keys)) + b"".join([*keys, *entries])
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def contents(checkpoint):
    return {name: (t.shape, t.type, t.read_rows(0, t.rows).tobytes()) for name, t in checkpoint.tensors.items()}


@pytest.mark.parametrize("type_name", BLOCK_TYPES)
def test_tensors_are_those_that_the_gguf_package_reads(tmp_path, type_name):
    sizes = sizes_for(type_name)
    model = tiny_model("mixtral", num_hidden_layers=1, num_local_experts=2, **sizes | {"intermediate_size": 256})
    path = model.write_gguf(tmp_path / "m.gguf", type_name)
    expected = {
        t.name: (tuple(reversed(t.shape.tolist())), BLOCK_TYPES[t.tensor_type.name.lower()], t.data.tobytes())
        for t in gguf.GGUFReader(path).tensors
    }
    checkpoint = read_gguf(path)
    assert contents(checkpoint) == expected
    experts = checkpoint.tensors["blk.0.ffn_up_exps.weight"]
    assert np.array_equal(experts.read_rows(250, 270), experts.read_rows(0, experts.rows)[250:270])


def test_every_kind_of_value_and_another_alignment(tmp_path):
    scalars = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -3, "uint32": 2**32 - 1, "int32": -(2**31)}
    scalars |= {"uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1, "bool": True, "string": "猫\0"}
    words = [f"wörd {i}" for i in range(60_000)]  # the buffer has to grow on the way

    def edit(writer, _):
        writer.add_custom_alignment(4096)
        for name, value in scalars.items():
            getattr(writer, f"add_{name}")(name, value)
        writer.add_array("words", words)
        writer.add_array("numbers", [3, -4])
        writer.add_array("nested", [["a"], ["b", "c"]])

    model = tiny_model()
    checkpoint = read_gguf(model.write_gguf(tmp_path / "m.gguf", edit=edit))
    metadata = checkpoint.metadata
    assert [(metadata[k], type(metadata[k])) for k in scalars] == [(v, type(v)) for v in scalars.values()]
    assert metadata["words"] == words
    assert metadata["numbers"].tolist() == [3, -4]
    assert metadata["nested"] == [["a"], ["b", "c"]]
    assert contents(checkpoint)["output.weight"][2] == model.weights["lm_head.weight"].tobytes()


def test_bytes_that_are_not_utf8_survive(tmp_path):
    metadata = read_gguf(raw_file(tmp_path / "m.gguf", [key("k", 8, text(b"a\xe4"))], version=2)).metadata
    assert metadata["k"].encode("utf-8", "surrogateescape") == b"a\xe4"


def test_other_types_are_listed_with_their_names_and_sizes(tmp_path):
    for ggml_type, (values, size) in gguf.GGML_QUANT_SIZES.items():
        if ggml_type.name not in ("Q8_1", "Q8_K"):  # for activations only
            path = raw_file(tmp_path / "m.gguf", [], [entry("t", (values,), ggml_type)])
            tensor = read_gguf(path).tensors["t"]
            assert (tensor.type.name, tensor.nbytes) == (ggml_type.name.lower(), size)
    assert read_gguf(raw_file(tmp_path / "m.gguf", [], [entry("t", kind=999)])).tensors["t"].type.name == "number 999"


def test_offsets_past_4_gib(tmp_path):
    path = raw_file(tmp_path / "m.gguf", [], [entry("table", (64, 17_000_000))], data=b"")
    last = np.arange(64, dtype=np.float32).tobytes()
    with path.open("r+b") as file:
        file.seek(16_999_999 * 256, os.SEEK_END)
        file.write(last)
    assert read_gguf(path).tensors["table"].read_rows(16_999_999, 17_000_000).tobytes() == last


class TestSplitFiles:
    @pytest.fixture
    def parts(self, tmp_path):
        return split_parts(tiny_model().write_gguf(tmp_path / "模型 m.gguf", parts=3))

    def test_any_part_opens_the_whole(self, tmp_path, parts):
        whole = read_gguf(tiny_model().write_gguf(tmp_path / "whole.gguf"))
        assert [part.name for part in parts] == [f"模型 m-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
        for part in parts:
            joined = read_gguf(part)
            assert contents(joined) == contents(whole)
            assert joined.metadata["llama.block_count"] == 2

    def test_a_missing_part_is_named(self, parts):
        parts[1].unlink()
        with pytest.raises(WoodstarError, match=r"m-00002-of-00003\.gguf is missing"):
            read_gguf(parts[0])

    def test_a_renamed_part(self, parts):
        with pytest.raises(WoodstarError, match="one of 3 parts, but its name does not say so"):
            read_gguf(parts[0].rename(parts[0].with_name("m.gguf")))

    def test_a_part_of_another_model(self, tmp_path, parts):
        other = split_parts(tiny_model(num_hidden_layers=3).write_gguf(tmp_path / "other.gguf", parts=3))
        other[2].replace(parts[2])
        with pytest.raises(WoodstarError, match=r"00003-of-00003\.gguf does not belong"):
            read_gguf(parts[0])

    def test_a_part_in_the_wrong_place(self, parts):
        parts[2].write_bytes(parts[1].read_bytes())
        with pytest.raises(WoodstarError, match=r"00003-of-00003\.gguf does not belong.*split\.no is 1, not 2"):
            read_gguf(parts[0])


def test_a_cut_off_file_gives_both_sizes(tmp_path):
    path = tiny_model().write_gguf(tmp_path / "m.gguf")
    size = path.stat().st_size
    os.truncate(path, size - 1000)
    with pytest.raises(WoodstarError, match=rf"m\.gguf is cut short: {size - 1000:,} of {size:,} bytes"):
        read_gguf(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    keys = [key("a", 8, text("b")), key("c", 9, struct.pack("<IQ", 8, 1) + text("d")), key("e", 9, bytes(12))]
    path = raw_file(tmp_path / "m.gguf", keys, [entry("t")], data=bytes(32))
    assert list(read_gguf(path).tensors) == ["t"]
    for size in reversed(range(4, path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(WoodstarError, match="is cut short"):
            read_gguf(path)


@pytest.mark.parametrize("change", ["shrinks", "is replaced", "is deleted"])
def test_a_file_that_changes_after_opening_is_an_error(tmp_path, change):
    path = tiny_model().write_gguf(tmp_path / "m.gguf")
    tensor = read_gguf(path).tensors["output.weight"]
    if change == "shrinks":
        os.truncate(path, 1000)
    elif change == "is replaced":
        tiny_model(seed=1).write_gguf(tmp_path / "new.gguf").replace(path)
    else:
        path.unlink()
    with pytest.raises(WoodstarError, match=r"m\.gguf"):
        tensor.read_rows(0, 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>\x1b[2J", r"not a GGUF file: it starts with b'<!DOCTYPE html>\\x1b'"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "tensors, and the limit is"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), "keys, and the limit is"),
    ],
)
def test_foreign_files(tmp_path, data, message):
    (tmp_path / "m.gguf").write_bytes(data)
    with pytest.raises(WoodstarError, match=rf"m\.gguf.*{message}"):
        read_gguf(tmp_path / "m.gguf")


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "m.gguf")
    with pytest.raises(WoodstarError, match="not an ordinary file"):
        read_gguf(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("keys", "entries", "message"),
    [
        ([key("a", 0, b"1")] * 2, [], "key 'a' appears twice"),
        ([key("a", 13, b"")], [], "unknown value type 13"),
        ([key("a", 8, struct.pack("<Q", 2**60))], [], "bytes of header, and the limit"),
        ([key("a", 9, struct.pack("<IQ", 4, 2**60))], [], "bytes of header, and the limit"),
        ([key("a", 9, struct.pack("<IQ", 8, 2**60))], [], "strings in its metadata's arrays, and the limit"),
        ([key("a", 9, struct.pack("<IQ", 9, 2**16 + 1))], [], "arrays within arrays, and the limit"),
        ([key("split.count", 4, struct.pack("<I", 4097))], [], "4,097 parts, and the limit"),
        ([], [entry("t", (0, 2**63))], "values in one tensor"),
        ([key("a", 9, struct.pack("<IQ", 9, 1) * 5000)], [], "levels of arrays"),
        ([key("general.alignment", 4, bytes(4))], [], "not a power of two"),
        ([key("split.count", 8, text("2"))], [], "not a whole number"),
        ([], [entry("t"), entry("t", offset=32)], "tensor 't' appears twice"),
        ([], [entry("t", (16,)), entry("u", offset=32)], "'t' and 'u' overlap"),
        ([], [entry("t", offset=4)], "not at a multiple of 32"),
        ([], [entry("t", (1,) * 5)], "5 axes"),
        ([], [entry("t", (33,), kind=8)], "q8_0 comes in blocks of 32"),
        ([], [entry("t", (2**32, 2**32))], "values in one tensor"),  # its size is 0 in 64 bits
    ],
)
def test_inconsistent_files(tmp_path, keys, entries, message):
    with pytest.raises(WoodstarError, match=rf"m\.gguf.*{message}"):
        read_gguf(raw_file(tmp_path / "m.gguf", keys, entries))
