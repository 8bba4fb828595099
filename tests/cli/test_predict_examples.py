"""`predict` on models that take serialized tf.Examples, from a column for each feature."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.test_predict import failure
from tests.ranking.cases import load_npz, zoo_folder
from tests.saved_models.conftest import golden  # noqa: F401

# The examples that TensorFlow scored in the golden case feature_columns_v1.
RECORDS = [
    {"town": ["Lima"], "tags": ["a", "b"], "item": [3, 99], "amounts": [0.5, 2], "price": 1.0},
    dict.fromkeys(["town", "tags", "item", "amounts", "price"]),
    {"town": ["Rome", "Oslo"], "tags": [""], "item": [6], "amounts": [-1], "price": -3.0},
]


@pytest.fixture
def columns(golden):  # noqa: F811
    return golden / "feature_columns_v1"


@pytest.fixture
def parser(golden):  # noqa: F811
    return golden / "examples" / "model.pb"


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_rows_score_as_their_examples_do_in_tensorflow(woodstar, columns, tmp_path, ending):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in RECORDS))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "in.parquet")
    files = "--input", tmp_path / f"in.{ending}", "--expect", columns / "outputs_many.npz"
    assert woodstar("predict", columns / "saved_model", *files).out.startswith("3 of 3 rows within")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wide_deep", "wide_deep_example", "wide_deep_v1"])
def test_the_zoos_rows_as_csv(woodstar, tmp_path, name):
    """The three were given the same rows."""
    arrays = load_npz(zoo_folder("wide_deep") / "inputs_mid.npz")
    cells = [[x.decode() if isinstance(x, bytes) else x for x in array.flat] for array in arrays.values()]
    with (source := tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(arrays), *zip(*cells, strict=True)])
    files = "--input", source, "--expect", zoo_folder(name) / "outputs_mid.npz"
    assert woodstar("predict", zoo_folder(name) / "saved_model", *files).out.startswith("37 of 37 rows within")


def test_a_blank_takes_the_features_default(woodstar, parser, tmp_path):
    (tmp_path / "in.csv").write_text("key,price,town\n9007199254740993,1.5|-2,007\n-5,,\n0,,NA|1e3\n")
    options = "--columns", "id=key", "--outputs", "out/id,out/price,out/town", "--json"
    result = woodstar("predict", parser, "--input", tmp_path / "in.csv", *options)
    assert [[np.ravel(x).tolist() for x in json.loads(line).values()] for line in result.out.splitlines()] == [
        [[9007199254740993], [1.5, -2], ["007"]],
        [[-5], [0.5, 0.25], ["none"]],
        [[0], [0.5, 0.25], ["NA|1e3"]],
    ]
    assert "no column for 'pairs', 'seen', 'tags'" in result.err


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.csv", "id,town\n1,a\n,b\n", "row 3, column 'id': it is blank"),
        ("in.csv", "id,price\n1,\n2,7\n", 'row 3: The feature "price"'),
        ("in.csv", "key,town\n1,a\n", "no column for 'id'."),
        (
            "in.jsonl",
            '{"id": 1}\n{"id": 2, "tags": ["a", "\\ud800"]}',
            "line 2, column 'tags': it is not valid Unicode",
        ),
    ],
)
def test_faults_are_placed(woodstar, parser, tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    assert words in failure(woodstar("predict", parser, "--input", tmp_path / name, "--outputs", "out/id,out/price"))


def test_a_feature_that_first_shows_far_down_is_not_ignored(woodstar, parser, tmp_path):
    rest = '{"id": 1}\n' * 1000 + '{"id": 1, "town": null, "other": 1}\n{"id": 2, "Town": "Lima"}\n'
    run = "predict", parser, "--input", tmp_path / "in.jsonl", "--outputs", "out/town"
    (tmp_path / "in.jsonl").write_text(rest)
    assert "line 1002, has the key 'Town'" in woodstar(*run).err
    (tmp_path / "in.jsonl").write_text('{"id": 1, "Town": null}\n' + rest)
    assert woodstar(*run).out.split()[-2:] == ["none", "Lima"]


def test_a_file_with_no_feature_is_not_scored_from_defaults(woodstar, columns, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n")
    assert "no column for 'amounts'" in failure(
        woodstar("predict", columns / "saved_model", "--input", tmp_path / "in.csv")
    )


def test_inspect_lists_the_features_of_each_kind_of_parser(woodstar, parser):
    def features(model):
        inputs = woodstar("inspect", model, "--json").json()["signatures"]["serving_default"]["inputs"]
        return {x["name"]: {y["name"]: (y["dtype"], y["shape"], y["optional"]) for y in x["features"]} for x in inputs}

    expected = {
        "id": ("int64", [None], False),
        "pairs": ("float32", [None, None, 2], False),
        "price": ("float32", [None, 2], True),
        "tags": ("string", [None, None], False),
        "town": ("string", [None, 1], True),
    }
    assert features(parser) == {"x": expected | {"seen": ("int64", [None, None], False)}}
    older = features(parser.parents[1] / "older_examples" / "model.pb")
    assert older == {"one": expected, "x": {name: expected[name] for name in ("id", "tags")}}
    assert "feature town string [?, 1] in x, optional" in " ".join(woodstar("inspect", parser).out.split())
