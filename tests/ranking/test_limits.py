"""Models and files that ask for too much. benchmarks/limits makes most of them, and measures the refusals."""

import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.limits.cases import REFUSALS
from benchmarks.limits.ranking_graphs import chain, function, nested_loops, onnx, with_table
from benchmarks.limits.ranking_rows import scoring
from tests.saved_models.graphs import constant, node
from woodstar import Program, WoodstarError
from woodstar.compiler.builder import EntryBuilder
from woodstar.compiler.frontends.onnx import import_onnx
from woodstar.formats.tensorflow_schema import MESSAGES
from woodstar.ranking.batch import table, text_file
from woodstar.ranking.batch.files import open_table

SLOW = ("graph: nodes in ONNX", "rows: text of a batch")


def cases(*subjects, slow):
    names = (name for name in REFUSALS if name.partition(":")[0] in subjects)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def assert_refused(name, folder):
    with REFUSALS[name].prepare(folder) as attempt, pytest.raises(WoodstarError, match=REFUSALS[name].says):
        attempt()


@pytest.mark.parametrize("name", cases("graph", "rows", slow=SLOW))
def test_what_is_beyond_a_limit_is_refused(name, tmp_path, no_cache):
    assert_refused(name, tmp_path)


def test_functions_may_nest_up_to_the_limit(tmp_path, no_cache):
    calls = [f"F{at} (a) => (b) {{ b = shop.F{at + 1}(a) }}" for at in range(47)]
    assert (
        Program(onnx(tmp_path, "y = shop.F0(x)", [*calls, "F47 (a) => (b) { b = Neg(a) }"])).run({"x": [2]})["y"] == -2
    )


@pytest.mark.slow
def test_loops_may_nest_up_to_the_limit(tmp_path, no_cache):
    assert Program(onnx(tmp_path, nested_loops(8, "two"), two=2)).run({"x": [1]})["y"] == 1 + 2**8


@pytest.mark.parametrize(("link", "times"), [("Mul({old}, {old})", 40), ("Mul({old}, large)", 5)])
def test_arithmetic_on_a_shape_is_left_to_the_run_before_it_explodes(link, times, tmp_path, no_cache):
    nodes = f"size = Shape(x)  v0 = Sub(size, one)  {chain(times, '{new} = ' + link)}  y = Identity(v{times})"
    program = Program(onnx(tmp_path, nodes, ports="(float[n] x) => (int64[1] y)", one=[1], large=[2**20]))
    assert program.run({"x": [0]})["y"] == 0


@pytest.mark.parametrize(
    ("link", "start"),
    [
        ("{new} = StringConcat({old}, {old})", np.array(["a"], object)),
        ("{new}a = Gather(rows, {old})  {new} = Reshape({new}a, flat)", [0]),
    ],
)
def test_folding_stops_before_a_constant_explodes(link, start, tmp_path):
    nodes = f"{chain(30, link)} y = Identity(v30)"
    path = onnx(tmp_path, nodes, ports="() => (float[n] y)", v0=start, rows=[[0, 0]], flat=[-1])
    assert len(str(import_onnx(path, {}).entries[0])) < 3 << 20


def test_an_op_whose_values_decide_its_size_is_folded_only_if_that_is_small():
    g = EntryBuilder("main")
    assert g.stitch([[2]], [[7]]).value.tolist() == [0, 0, 7]
    assert g.stitch([[2**30]], [[7]]).value is None
    assert g.fill_empty_rows([[0]], [7], 2, 9)[1].value.tolist() == [7, 9]
    assert g.fill_empty_rows([[0]], [7], 2**30, 9)[1].value is None


def test_no_loop_fills_a_table(tmp_path):
    loop = node("keys", "While", "start", cond={"func": {"name": "f"}}, body={"func": {"name": "f"}})
    path = with_table(tmp_path, constant("start", 1), loop)
    functions = {"function": [function("f", node("c", "Neg", "a"))]}
    path.write_bytes(path.read_bytes() + MESSAGES["Graph"](library=functions).SerializeToString())
    with pytest.raises(WoodstarError, match="would run a loop"):
        Program(path)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "npz", "parquet"])
def test_large_rows_come_in_fewer_whole_batches_with_the_same_scores(ending, tmp_path, monkeypatch, no_cache):
    monkeypatch.setattr(table, "CHUNK_SIZE", 500)
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 500)
    x, path = np.arange(11_000, dtype=np.float32).reshape(1100, 10) % 997, tmp_path / f"rows.{ending}"
    if ending == "npz":
        np.savez_compressed(path, x=np.asfortranarray(x))
    elif ending == "parquet":
        pq.write_table(pa.table({"x": list(x)}), path, row_group_size=100)
    else:
        line = '"{}"\n' if ending == "csv" else '{{"x": {}}}\n'
        path.write_text("x\n" * (ending == "csv") + "".join(map(line.format, x.tolist())))
    with open_table(str(path), ["x"], table.TextOptions()) as rows:
        rows.find("x")
        *sizes, _ = iter(lambda: len(rows.read(4096, 3)), 0)
    assert sizes
    assert not any(size % 3 for size in sizes)

    expected = x.sum(1) + (np.arange(1100) == 1077)
    np.savez(tmp_path / "expected.npz", y=expected)
    report = scoring(path, batch_size=3, expect=str(tmp_path / "expected.npz"))()
    assert (report.rows, report.rows_beyond) == (1100, 1)
    assert report.worst[0].place.split()[1] == str(1078 + (ending == "csv"))


@pytest.mark.parametrize(
    ("shape", "compression", "message"),
    [((-1, 2), zipfile.ZIP_DEFLATED, "cut short"), ((1, 2), zipfile.ZIP_BZIP2, "in the way that NumPy does")],
)
def test_an_npz_file_that_would_be_read_without_bound_is_refused(shape, compression, message, tmp_path, no_cache):
    with zipfile.ZipFile(tmp_path / "x.npz", "w", compression) as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
        member.write(bytes(8))
    with pytest.raises(WoodstarError, match=message):
        scoring(tmp_path / "x.npz")()
