"""`predict`: formats, options and comparisons. test_predict_text.py has the forms that text files come in."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.ranking.cases import load_npz, zoo_folder
from tests.ranking.onnx_text import EXAMPLE, save

MODEL, ROWS, SCORES = (EXAMPLE / name for name in ("model.onnx", "rows.csv", "scores.csv"))
EXPECTED = np.loadtxt(SCORES, skiprows=1)
RECORDS = [
    {"name": "tent", "item": 0, "discount": 0.0, "viewed": [1, 2]},
    {"name": "pencils", "item": 13, "discount": 0.0, "viewed": []},
    {"name": "whisk", "item": 5, "discount": 0.1, "viewed": [4, 6, 7]},
    {"name": "lantern", "item": 3, "discount": 0.5, "viewed": None},
]


def scores(result):
    assert result.status == 0, result.err
    return np.array(result.out.split()[1:], float)


def failure(result):
    assert (result.status, result.err.count("woodstar: ")) == (1, 1)
    return result.err


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    text = """(string[n] word, int64[n] id, float[n, 2] pair, int64[n, m] past)
        => (string[n] same_word, int64[n] same_id, float[n, 2] same_pair, int64[n, m] same_past) {
        same_word = Identity(word)  same_id = Identity(id)  same_pair = Identity(pair)  same_past = Identity(past) }"""
    return save(tmp_path_factory.mktemp("echo"), text)


@pytest.mark.parametrize("batch", [1, 3, 256])
def test_the_example(woodstar, batch):
    result = woodstar("predict", MODEL, "--input", ROWS, "--batch-size", batch)
    np.testing.assert_allclose(scores(result), EXPECTED, atol=1e-6)
    assert result.err == ""


def test_each_format_gives_the_same_scores(woodstar, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in RECORDS))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "in.parquet", row_group_size=3)
    bags = {"viewed": [1, 2, 4, 6, 7], "viewed_offsets": [0, 2, 2, 5]}
    np.savez(tmp_path / "in.npz", item=[0, 13, 5, 3], discount=[0, 0, 0.1, 0.5], **bags)
    for ending in "jsonl", "parquet", "npz":
        found = scores(woodstar("predict", MODEL, "--input", tmp_path / f"in.{ending}"))
        np.testing.assert_allclose(found, EXPECTED[[0, 7, 3, 9]], atol=1e-6)
    found = scores(woodstar("predict", MODEL, "--input", "-", stdin=ROWS.read_bytes()))
    np.testing.assert_allclose(found, EXPECTED, atol=1e-6)


def test_rows_of_many_lengths_keep_their_order_across_chunks(woodstar, tmp_path):
    model = save(tmp_path, "(float[n, m] x) => (float[n] y) <int64[1] a = {1}> { y = ReduceMax<keepdims = 0>(x, a) }")
    rows = [[-index - 1 - extra for extra in range(1 + index % 5)] for index in range(5000)]  # padding would win
    (tmp_path / "in.csv").write_text("x\n" + "".join("|".join(map(str, row)) + "\n" for row in rows))
    assert scores(woodstar("predict", model, "--input", tmp_path / "in.csv")).tolist() == list(map(max, rows))


@pytest.mark.parametrize("length", ["2", "m"])
def test_a_row_of_an_npz_file_keeps_its_shape(woodstar, tmp_path, length):
    model = save(tmp_path, f"(float[n, {length}, 3] x) => (float[n, {length}, 3] y) {{ y = Identity(x) }}")
    run = "predict", model, "--input", tmp_path / "in.npz", "--batch-size", 2
    for shape, status in ((4, 2, 3), 0), ((4, 6), 0), ((4, 3, 2), 1):
        np.savez(tmp_path / "in.npz", x=np.zeros(shape))
        assert (result := woodstar(*run)).status == status
    assert "column 'x': its shape is [3, 2]" in failure(result)


def test_a_long_npz_file_is_cut_only_where_it_has_rows(woodstar, tmp_path):
    body = "{ count = Size(x)  shape = Shape(x)  y = Expand(count, shape) }"
    np.savez(tmp_path / "in.npz", x=np.zeros(5120), z=np.zeros(5120))
    for inputs, options, rows in ("n", (), 256), ("m", (), 5120), ("m", ("--batch-size", 512), 512):
        model = save(tmp_path, f"(float[n] x, float[{inputs}] z) => (int64[n] y) {body}")
        assert scores(woodstar("predict", model, "--input", tmp_path / "in.npz", *options)).tolist() == [rows] * 5120


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "npz", "parquet"])
def test_what_is_written_reads_back_exactly(woodstar, echo, tmp_path, ending):
    rows = [
        {"word": 'a,"b"\n猫', "id": 2**53 + 1, "pair": [1234567.5, 1e-30], "past": [1, 2]},
        {"word": "=1+1", "id": -(2**63), "pair": [float("nan"), -float("inf")], "past": [3, 4]},
        {"word": "", "id": 0, "pair": [0.1, 16777216], "past": [5, 6]},
    ]
    source, target = tmp_path / "in.jsonl", tmp_path / f"out.{ending}"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert woodstar("predict", echo, "--input", source, "-o", target).status == 0
    report = woodstar("predict", echo, "--input", source, "--expect", target, "--tolerance", 0, "--json").json()
    assert (report["rows"], len(report["outputs"]), report["worst"]) == (3, 4, [])
    if ending == "csv":
        assert "'=1+1,-9223372036854775808,NaN,-Infinity," in target.read_text()
    else:
        read = {
            "tsv": lambda: [int(line.split("\t")[1]) for line in target.read_text().splitlines()[2:]],
            "jsonl": lambda: [json.loads(line)["same_id"] for line in target.read_text().splitlines()],
            "npz": lambda: load_npz(target)["same_id"].tolist(),
            "parquet": lambda: pq.read_table(target)["same_id"].to_pylist(),
        }
        assert read[ending]() == [2**53 + 1, -(2**63), 0]


def test_columns_can_be_kept_renamed_and_gathered(woodstar, echo, tmp_path):
    (tmp_path / "in.csv").write_text("key,term,id,a,b,past\n007,x,1,2,3,4 5\n")
    options = "--keep", "key", "--columns", "word=term", "--columns", "pair=b,a", "--outputs", "same_pair,same_past"
    result = woodstar("predict", echo, "--input", tmp_path / "in.csv", *options)
    assert result.out == 'key,same_pair[0],same_pair[1],same_past\n007,3.0,2.0,"[4, 5]"\n'
    result = woodstar("predict", echo, "--input", tmp_path / "in.csv", *options, "--json")
    assert result.json() == {"key": "007", "same_pair": [3, 2], "same_past": [4, 5]}


def test_a_pipe_gets_utf8_in_any_locale():
    command = [sys.executable, "-m", "woodstar", "predict", MODEL, "--input", "-", "--keep", "name"]
    rows = "name,item,discount,viewed\ncafé,0,0,1|2\n".encode()
    out = subprocess.check_output(command, input=rows, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert out.decode().startswith("name,score\ncafé,0.456")


def test_lists_fill_sparse_and_ragged_inputs(woodstar, tmp_path):
    text = """(int64[k] a_values, int64[k, 2] a_indices, int64[2] a_shape, float[k] a_weights,
        int64[j] b, int64[r] cuts) => (int64[1, ?] y) <int64[2] row = {1, -1}> {
        weights = Cast<to = 7>(a_weights)  places = Reshape(a_indices, flat)
        all = Concat<axis = 0>(a_values, places, a_shape, weights, b, cuts)  y = Reshape(all, row) }"""
    model = save(tmp_path, text, flat=np.array([-1]))
    (tmp_path / "in.csv").write_text("a,a_weights,b\n7|8,2|3,9\n")
    run = "predict", model, "--input", tmp_path / "in.csv", "--json"
    assert woodstar(*run, "--bag", "b:splits=cuts").json() == {"y": [7, 8, 0, 0, 0, 1, 1, 2, 2, 3, 9, 0, 1]}
    assert "no column for 'cuts'" in failure(woodstar(*run))
    (tmp_path / "in.csv").write_text("a,a_weights,b\n7|8,2,9\n")
    assert "row 2, column 'a': its list must be as long" in failure(woodstar(*run, "--bag", "b:splits=cuts"))


def test_a_row_that_the_model_refuses_is_found_and_the_old_output_stays(woodstar, tmp_path):
    (tmp_path / "in.csv").write_text("item,discount,viewed\n" + "1,0,2\n" * 300 + "1,0,2|99\n" + "1,0,\n" * 9)
    (tmp_path / "out.csv").write_text("old")
    message = failure(woodstar("predict", MODEL, "--input", tmp_path / "in.csv", "-o", tmp_path / "out.csv"))
    assert "in.csv, row 302: The id 99 is out of range" in message
    assert "'viewed'" in message
    assert [file.read_text() for file in tmp_path.glob("*out*")] == ["old"]


def test_expect_shows_the_worst_rows_and_fails_beyond_the_tolerance(woodstar, tmp_path):
    run = "predict", MODEL, "--input", ROWS, "--expect"
    assert woodstar(*run, SCORES).out.startswith("10 of 10 rows within 1e-05.\n")
    changed = EXPECTED + np.eye(10)[2] * 0.001 - np.eye(10)[6] * 0.02
    np.savez(tmp_path / "old.npz", score=changed)
    result = woodstar(*run, tmp_path / "old.npz")
    assert "2 rows of 10 did not match" in failure(result)
    assert [line.split()[1::4] for line in result.out.splitlines()[2:4]] == [["8", "0.02"], ["4", "0.001"]]
    assert woodstar(*run, tmp_path / "old.npz", "--tolerance", 0.03).status == 0


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"score": EXPECTED[:9]}, "ends after 9 rows"),
        ({"score": [*EXPECTED, 0]}, "has more rows than the input's 10"),
        ({"other": EXPECTED}, "no column for any output: 'score'"),
        ({"score": [*EXPECTED[:9], np.nan]}, "1 row of 10 did not match"),
        ({"score": np.stack([EXPECTED] * 2, 1)}, "2 values, not 1"),
    ],
)
def test_expect_never_passes_by_default(woodstar, tmp_path, saved, words):
    np.savez(tmp_path / "old.npz", **saved)
    assert words in failure(woodstar("predict", MODEL, "--input", ROWS, "--expect", tmp_path / "old.npz"))


def test_expect_holds_integers_to_exactness(woodstar, echo, tmp_path):
    (tmp_path / "in.csv").write_text("word,id,pair,past\na,9007199254740993,1 2,\n")
    (tmp_path / "old.csv").write_text("same_id\n9007199254740992\n")
    result = woodstar("predict", echo, "--input", tmp_path / "in.csv", "--expect", tmp_path / "old.csv")
    assert "did not match" in failure(result)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "npz", "parquet"])
def test_no_rows_give_no_scores(woodstar, tmp_path, ending):
    (tmp_path / "in.csv").write_text("item,discount,viewed\n")
    run = "predict", MODEL, "--input", tmp_path / "in.csv"
    assert woodstar(*run, "-o", tmp_path / f"out.{ending}").status == 0
    assert woodstar(*run).out == "score\n"
    assert woodstar(*run, "--expect", tmp_path / f"out.{ending}").out.startswith("0 of 0 rows")


def test_files_that_are_not_what_they_seem_are_refused(woodstar, tmp_path):
    for name in "a.npz", "a.parquet", "a.csv.gz", "a.xlsx", "a.jsonl":
        (tmp_path / name).write_bytes(ROWS.read_bytes())
        assert name in failure(woodstar("predict", MODEL, "--input", tmp_path / name))
    np.savez(tmp_path / "a.npz", item=np.array([{}], object))
    assert "pickled" in failure(woodstar("predict", MODEL, "--input", tmp_path / "a.npz"))
    assert "can't be read" in failure(woodstar("predict", MODEL, "--input", tmp_path / "gone.csv"))
    run = "predict", MODEL, "--input", tmp_path / "a.jsonl", "-o"
    assert "is also an input" in failure(woodstar(*run, tmp_path / "a.jsonl"))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (pa.array([1, None]), "row 2, column 'item': it is blank"),
        (pa.array([1.0, 2.5]), "row 2, column 'item': the float 2.5 is not exactly a whole number"),
        (pa.array(["1", "2"]), "row 1, column 'item': '1' is not of the type int64"),
        (pa.array([1, 2**63], pa.uint64()), "row 2, column 'item': 9223372036854775808 does not fit"),
    ],
)
def test_parquet_is_held_to_the_models_types(woodstar, tmp_path, column, words):
    pq.write_table(pa.table({"item": column, "discount": [0, 0], "viewed": [[1], []]}), tmp_path / "in.parquet")
    assert words in failure(woodstar("predict", MODEL, "--input", tmp_path / "in.parquet"))


@pytest.mark.parametrize("name", ["dlrm", "mmoe", "din_onnx"])
def test_the_zoos_saved_cases(woodstar, name):
    folder = zoo_folder(name)
    cases = "--input", folder / "inputs_edge.npz", "--expect", folder / "outputs_edge.npz"
    assert woodstar("predict", folder / "model.onnx", *cases).out.startswith("8 of 8 rows within")
