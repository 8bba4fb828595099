"""CSV and JSON Lines as people and their programs save them: the same values, or the row and column at fault."""

import gzip
import json
import re

import pytest

from tests.ranking.onnx_text import save

CLEAN = "word,id,price\n007,9007199254740993,1.5\nNA,-4,2000\n1e3,0,-0.25\n"
VALUES = [["007", 9007199254740993, 1.5], ["NA", -4, 2000], ["1e3", 0, -0.25]]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    text = """(string[n] word, int64[n] id, float[n, 1] price) => (string[n] a, int64[n] b, float[n, 1] c) {
        a = Identity(word)  b = Identity(id)  c = Identity(price) }"""
    return save(tmp_path_factory.mktemp("echo"), text)


@pytest.fixture
def read(woodstar, echo, tmp_path):
    """The values that reached the model, or the message."""

    def run(content, *options, name="in.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = woodstar("predict", echo, "--input", tmp_path / name, "--json", *options)
        assert result.status in (0, 1)
        return result.err if result.status else [list(json.loads(line).values()) for line in result.out.splitlines()]

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Prices for May,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("word,id", " Word,ID "),
        CLEAN.replace("NA", "word,id,price\nNA"),
        CLEAN.replace("-4,2000", '"\N{MINUS SIGN}4.0",2E+03'),
        ',price,note,id,word\n0,1.5,"two\nlines",9007199254740993,007\n1,2000,,-4,NA\n2,-.25,,0,"1e3"\n',
    ],
)
def test_forms_of_csv(read, content):
    assert read(content) == VALUES


def test_forms_that_need_an_option(read):
    commas, spaced = SEMICOLONS.replace(".", ","), CLEAN.replace("NA", "NA ")
    assert "row 2, column 'price': '1,5' is not a number. If the comma is a decimal mark" in read(commas)
    assert read(commas, "--decimal-comma") == VALUES
    assert read(commas.replace("-4", "-4,0"), "--decimal-comma") == VALUES
    assert "row 3, column 'price'" in read(commas.replace("2000", "2.000"), "--decimal-comma")
    assert "row 3, column 'word': 'NA ' has spaces around it" in read(spaced)
    assert read(spaced, "--spaces", "trim") == VALUES
    assert read(spaced, "--spaces", "keep")[1][0] == "NA "


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("-4", ""), "row 3, column 'id': it is blank"),
        (CLEAN.replace("9007199254740993", "9.0072E+15"), "row 2, column 'id': .* rounded a long id"),
        (CLEAN.replace("-4", "4.5"), "row 3, column 'id': '4.5' is not a whole number"),
        (CLEAN.replace("-4", "4.000"), "row 3, column 'id'"),
        (CLEAN.replace("-4", '"4,0"'), "row 3, column 'id': .* add --decimal-comma"),
        (CLEAN.replace("-4", "1_0"), "row 3, column 'id'"),
        (CLEAN.replace("-4", str(2**63)), "row 3, column 'id': .* does not fit"),
        (CLEAN.replace("2000", '"2,000"'), "row 3, column 'price'"),
        (CLEAN.replace("2000", "$2000"), "row 3, column 'price'"),
        (CLEAN.replace("2000", "#N/A"), "row 3, column 'price'"),
        (CLEAN.replace("2000", "1e39"), "row 3, column 'price': .* does not fit"),
        (CLEAN.replace("2000", "1e999"), "row 3, column 'price': .* does not fit"),
        (CLEAN.replace("2000", "2,000"), "row 3: the header has 3 columns, but this row has more"),
        (CLEAN.replace(",2000", ""), "row 3: .* ends before the column 'price'"),
        (CLEAN.replace("NA", '"NA'), "row 3: its quotes do not pair up"),
        (CLEAN.replace("price", "cost"), "no column for 'price'. Its columns are 'word', 'id', 'cost'"),
        (CLEAN.replace("\n", ",id\n"), "2 columns called 'id'"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "not UTF-8 text: line 3"),
        (CLEAN.encode("utf-16"), "not UTF-8 text: line 1"),
        ("", "is empty"),
    ],
)
def test_faults_in_csv(read, content, words):
    assert re.search(f"in.csv.*{words}", read(content))


def test_a_comma_in_a_list_is_never_guessed(woodstar, tmp_path):
    model = save(tmp_path, "(float[n, m] x, int64[n, k] i) => (float[n, m] y, int64[n, k] j) { y = Abs(x) j = Abs(i) }")

    def run(row, *options):
        (tmp_path / "in.csv").write_text(f"x;i\n{row}\n")
        return woodstar("predict", model, "--input", tmp_path / "in.csv", "--json", *options)

    assert "row 2, column 'i'" in run("1;3,0").err
    assert "row 2, column 'x'" in run("[1,5];3", "--decimal-comma").err
    assert run("1,5|2;[3,0]", "--decimal-comma").json() == {"y": [1.5, 2], "j": [3, 0]}


def test_no_row_is_lost_in_silence(woodstar, echo, tmp_path):
    model, source = save(tmp_path, "(string[n] word) => (string[n] y) { y = Identity(word) }"), tmp_path / "in.csv"
    source.write_text("word\nlast\nword\nfirst\n")
    assert woodstar("predict", model, "--input", source).out.split() == ["y", "last", "word", "first"]
    for ending, said in (",,\n", "1 empty row at row 5"), (CLEAN, "row 5, which repeats the header"), ("\n", ""):
        source.write_text(CLEAN + ending)
        assert "".join(re.findall("skipped (.*)[.]", woodstar("predict", echo, "--input", source).err)) == said


LINES = "".join(json.dumps(dict(zip(("word", "id", "price"), row, strict=True))) + "\n" for row in VALUES)


def test_forms_of_json_lines(read):
    for content in (
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("-4", '"-4"').replace("1.5", "[1.5]"),
        LINES.replace('"NA"', '{"b64": "TkE="}'),
    ):
        assert read(content, name="in.jsonl") == VALUES
    assert read(gzip.compress(LINES.encode()), name="in.jsonl.gz") == VALUES


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (LINES.replace('"id": -4, ', ""), "line 2, column 'id': it is blank"),
        (LINES.replace('"NA"', "7"), "line 2, column 'word': 7 is not a string"),
        (LINES.replace("2000", "true"), "line 2, column 'price': true is not of the type float32"),
        (LINES.replace("2000", "[1, 2]"), "line 2, column 'price': it has 2 values, not 1"),
        (LINES.replace("2000", "[" * 100_000), "line 2, nests too deeply"),
        (LINES[:-9], "line 3, is not JSON"),
        ("[1]\n", "line 1, is not an object"),
    ],
    ids=range(7),
)
def test_faults_in_json_lines(read, content, words):
    assert words in read(content, name="in.jsonl")
