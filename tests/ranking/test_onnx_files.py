"""Where an ONNX model's weights may be, and models that can't be run."""

import os

import numpy as np
import onnx
import pytest

from tests.ranking.onnx_text import parse, save
from woodstar import Program, WoodstarError

LOOKUP = "(int64[n] ids) => (float[n, 8] rows) { rows = Gather(table, ids) }"
TABLE = np.arange(4000, dtype=np.float32).reshape(500, 8)


def save_external(folder, table=TABLE):
    folder.mkdir(exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)  # which onnx would append to
    onnx.save(parse(LOOKUP, table=table), folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def point_to(path, **fields):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = fields.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def last_row(path):
    return Program(path).run({"ids": [-1]})["rows"][0].tolist()


@pytest.mark.parametrize("padding", range(4))
def test_a_table_is_read_in_place_at_any_alignment(padding, tmp_path, own_cache):
    model = parse(LOOKUP, table=np.tile(TABLE, (20, 1)))
    model.producer_name = "x" * padding
    onnx.save(model, tmp_path / "model.onnx")
    assert last_row(tmp_path / "model.onnx") == TABLE[-1].tolist()
    assert 0 < sum(file.stat().st_size for file in own_cache.rglob("*") if file.is_file()) < TABLE.nbytes


def test_a_table_may_be_a_list_of_floats_or_a_constant_node(tmp_path):
    listed = onnx.helper.make_tensor("table", onnx.TensorProto.FLOAT, TABLE.shape, TABLE.ravel().tolist())
    model = parse(LOOKUP)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["table"], value=listed))
    onnx.save(model, tmp_path / "model.onnx")
    assert last_row(tmp_path / "model.onnx") == TABLE[-1].tolist()


def test_the_last_row_beyond_four_gigabytes(tmp_path):
    rows, path = 140_000_000, save_external(tmp_path)
    with (tmp_path / "weights").open("wb") as file:  # it is sparse
        file.seek((rows - 1) * 32)
        file.write(TABLE[3].tobytes())
    point_to(path, length=str(rows * 32))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[0] = rows
    path.write_bytes(model.SerializeToString())
    assert last_row(path) == TABLE[3].tolist()


def test_new_external_data_is_noticed_though_the_graph_is_unchanged(tmp_path):
    small = np.arange(4000, dtype=np.int64).reshape(500, 8)  # which becomes a part of the plan
    model = parse(LOOKUP.replace("float", "int64"), table=small)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert last_row(tmp_path / "model.onnx") == small[-1].tolist()
    (tmp_path / "new").write_bytes((-small).tobytes())
    (tmp_path / "new").replace(tmp_path / "weights")
    assert last_row(tmp_path / "model.onnx") == (-small[-1]).tolist()


def test_a_cached_model_is_found_in_its_new_folder(tmp_path):
    last_row(save_external(tmp_path / "old"))
    (tmp_path / "old").rename(tmp_path / "new")
    save_external(tmp_path / "old", -TABLE)
    assert last_row(tmp_path / "new" / "model.onnx") == TABLE[-1].tolist()


@pytest.mark.parametrize("was_cached", [False, True])
def test_missing_or_short_external_data_is_named(was_cached, tmp_path):
    path = save_external(tmp_path)
    if was_cached:
        last_row(path)
    os.truncate(tmp_path / "weights", 15_000)
    with pytest.raises(WoodstarError, match="weights is cut short: 15,000 of 16,000 bytes") as refusal:
        Program(path)
    assert "define an op" not in str(refusal.value)
    (tmp_path / "weights").unlink()
    with pytest.raises(WoodstarError, match="weights is missing"):
        Program(path)


def test_external_data_stays_within_the_models_folder(tmp_path):
    path = save_external(tmp_path / "model")
    (tmp_path / "model" / "weights").rename(tmp_path / "elsewhere")
    (tmp_path / "model" / "link").symlink_to(tmp_path / "elsewhere")
    for location in "../elsewhere", str(tmp_path / "elsewhere"), "link":
        point_to(path, location=location)
        with pytest.raises(WoodstarError, match="outside the model's folder"):
            Program(path)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    text = """(float[n, 2, 2] x, bool c) => (float[n] a, float[n] b, float[n, 2, 2] e) {
        [first] d = Det(x)  [second] d2 = Det(x)  s = Add(d, d2)  [later] a = shop.Rerank(s)  unused = shop.Dead(x)
        b = If(c) <then_branch = t () => (float[n] p) { [inner] p = RandomNormalLike(d) },
                   else_branch = f () => (float[n] q) { q = Neg(d) }>
        [curve] e = Gelu<approximate = "cubic">(x) }"""
    with pytest.raises(WoodstarError) as refusal:
        Program(save(tmp_path, text))
    assert str(refusal.value).splitlines()[1:-1] == [
        "  Det (node 'first' and 1 more): not supported",
        "  Gelu (node 'curve'): the approximation 'cubic' is not supported",
        "  RandomNormalLike (node 'inner'): not supported",
        "  shop.Rerank (node 'later'): not supported",
    ]


@pytest.mark.parametrize(
    ("text", "opset", "words"),
    [
        ("{ y = Relu<leak = 1>(x) }", 20, "the attribute 'leak' is not supported"),
        ("{ y = Add(x) }", 20, "do not fit the op"),
        ("{ y = Gemm(x, , x) }", 20, "do not fit the op"),
        ("{ s = SequenceConstruct(x)  y = Softmax(s) }", 20, "do not fit the op"),
        ("{ y = Relu(z) }", 20, "nothing before it makes 'z'"),
        ("{ y = Softmax<axis = 4>(x) }", 20, "axis 4 is out of range"),
        ("{ y = Add(x, x) }", 6, "opset 6 is too old"),
        ("{ y = Add(x, x) }", 900, "opset 900 is newer"),
        ('{ y = shop.F(x) } <domain: "shop", opset_import: ["shop": 1]> F (a) => (b) { b = shop.F(a) }', 20, "nest"),
    ],
)
def test_a_faulty_graph_is_refused_with_its_cause(text, opset, words, tmp_path):
    with pytest.raises(WoodstarError, match=words):
        Program(save(tmp_path, f"(float[n] x) => (float[n] y) {text}", opset))


def test_a_damaged_file_is_refused_by_name(tmp_path):
    whole = save(tmp_path, LOOKUP, table=TABLE).read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    for content in b"", whole[:-1000], whole[:40], pointer:
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(WoodstarError, match=r"model\.onnx"):
            Program(tmp_path / "model.onnx")
