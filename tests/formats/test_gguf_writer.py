import gguf
import numpy as np

from tests.convert.contents import contents
from tests.tiny_models import tiny_model
from woodstar.formats.checkpoint import Checkpoint
from woodstar.formats.gguf import read_gguf
from woodstar.formats.gguf_writer import GgufLayout, GgufWriter
from woodstar.formats.whole_file import writing_whole

Kind = gguf.GGUFValueType


def write(checkpoint, path):
    layout = GgufLayout(checkpoint)
    with writing_whole(path) as file:
        writer = GgufWriter(file, layout, checkpoint.tensors)
        for name, tensor in reversed(checkpoint.tensors.items()):
            for row in reversed(range(0, tensor.rows, 50)):
                writer.put(name, row, tensor.read_rows(row, min(row + 50, tensor.rows)))
    assert path.stat().st_size == layout.size
    return path


def test_a_file_of_the_gguf_package_is_written_again_byte_for_byte(tmp_path):
    def edit(writer, _):
        for kind in set(Kind) - {Kind.ARRAY, Kind.STRING}:
            writer.add_key_value(f"one.{kind.name}", 1, kind)
            writer.add_key_value(f"many.{kind.name}", [1, 0], Kind.ARRAY, kind)
        writer.add_array("nested", [["a"], ["b", "猫"]])

    path = tiny_model("qwen2_moe").write_gguf(tmp_path / "theirs.gguf", "q4_0", edit=edit)
    ours = write(read_gguf(path), tmp_path / "ours.gguf")
    assert ours.read_bytes() == path.read_bytes()
    assert contents(read_gguf(ours)) == contents(read_gguf(path))


def test_new_values_get_the_kinds_that_llama_cpp_expects(tmp_path):
    expected = {
        "count": (7, [Kind.UINT32]),
        "negative": (-1, [Kind.INT32]),
        "large": (1 << 40, [Kind.INT64]),
        "real": (0.5, [Kind.FLOAT32]),
        "flag": (True, [Kind.BOOL]),
        "counts": ([1, 2], [Kind.ARRAY, Kind.INT32]),
        "reals": ([0.5, 2.0], [Kind.ARRAY, Kind.FLOAT32]),
        "flags": ([True, False], [Kind.ARRAY, Kind.BOOL]),
    }
    metadata = {key: value for key, (value, _) in expected.items()}
    fields = gguf.GGUFReader(write(Checkpoint(tmp_path, metadata, {}), tmp_path / "m.gguf")).fields
    assert {key: (np.asarray(fields[key].contents()).tolist(), fields[key].types) for key in expected} == expected
