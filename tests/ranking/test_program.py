import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import onnx
import pytest

from tests.ranking.cases import assert_matches, count_compilations
from tests.ranking.onnx_text import EXAMPLE, reference, save
from woodstar import Program, WoodstarError
from woodstar.compiler.builder.public import METHODS

MODEL = EXAMPLE / "model.onnx"
REQUEST = {"item": [0, 4], "discount": [0, 0], "viewed": [1, 2, 1, 2], "viewed_offsets": [0, 2]}
SCORES = {"score": np.float32([0.45603842, 0.016390413])}


@pytest.fixture(scope="module")
def program():
    with Program(MODEL) as program:
        yield program


def stream(count):
    """Requests, each with its scores in float64. The first has no rows, and the second only empty bags."""
    weights = {x.name: onnx.numpy_helper.to_array(x).astype(float) for x in onnx.load(MODEL).graph.initializer}
    rng = np.random.default_rng(0)
    for index in range(count):
        rows = rng.integers(1, 257) if index else 0
        bags = [rng.integers(16, size=rng.integers(index % 9 or 1)) for _ in range(rows)]
        item, discount = rng.integers(16, size=rows), rng.random(rows, np.float32)
        taste = np.array([weights["tastes"][bag].sum(0) for bag in bags]).reshape(rows, 8)
        logit = (taste * weights["candidates"][item]).sum(1) + discount * weights["slope"] + weights["bias"]
        lengths = np.array(list(map(len, bags)), np.int64)
        request = {
            "item": item,
            "discount": discount,
            "viewed": np.concatenate([np.empty(0, np.int64), *bags]),
            "viewed_offsets": lengths.cumsum() - lengths,
        }
        yield request, {"score": (1 / (1 + np.exp(-logit))).astype(np.float32)}


def test_a_stream_of_shapes_runs_on_one_plan(own_cache, monkeypatch):
    compilations = count_compilations(monkeypatch)
    program = Program(MODEL)
    for request, expected in stream(200):
        assert_matches(program.run(request), expected)
    assert len(compilations) == 1


def test_many_threads_get_their_own_answers_and_their_own_refusals(program):
    def work(case):
        with pytest.raises(WoodstarError, match="'item'"):
            program.run(REQUEST | {"item": [0, 16]})
        return program.run(case[0])

    cases = list(stream(40)) * 5
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, cases))
    for found, (_, expected) in zip(results, cases, strict=True):
        assert_matches(found, expected)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda values: np.array(values, np.uint8),
        lambda values: np.array(values, ">i8"),
        lambda values: np.array(values, object),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: np.frombuffer(b"." + np.array(values).tobytes(), np.int64, offset=1),
    ],
)
def test_inputs_are_converted_where_nothing_is_lost(program, form):
    assert_matches(program.run({name: form(values) for name, values in REQUEST.items()}), SCORES)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"item": [0, 16]}, "16 is out of range.*'item'"),
        ({"viewed": [1, 2, 1, -17]}, "-17 is out of range.*'viewed'"),
        ({"viewed_offsets": [0, 9]}, "'viewed_offsets'"),
        ({"item": [0.0, 4.0]}, "'item' must be int64, not float64"),
        ({"item": ["0", "4"]}, "'item' must be int64, not strings"),
        ({"item": [0, 2**63]}, "'item'"),
        ({"item": [0, 2**70]}, "'item' .* beyond 64 bits"),
        ({"item": None}, "'item' must be int64"),
        ({"item": [[0], [4, 1]]}, "'item' is not an array"),
        ({"item": [[0], [4]]}, "'item'"),
        ({"item": np.ma.array([0, 4], mask=[0, 1])}, "'item' has masked elements"),
        ({"discount": [0, 0, 0]}, "'discount'"),
        ({"discount": [0, 1e60]}, "'discount' .* does not fit"),
        ({"items": [1]}, "no input 'items'. Did you mean 'item'?"),
    ],
)
def test_a_bad_request_names_its_input_and_harms_no_other(program, change, words):
    good = {name: np.array(values, np.float32 if name == "discount" else None) for name, values in REQUEST.items()}
    with pytest.raises(WoodstarError, match=words):
        program.run(good | change)
    assert_matches(program.run(good), SCORES)


def test_wrong_calls_are_explained(program, tmp_path):
    for call, words in (
        (lambda: program.run({"item": [1], "viewed": []}), "lacks the inputs 'discount', 'viewed_offsets'"),
        (lambda: program.run([1]), "must be a mapping"),
        (lambda: program.run(REQUEST, signature="serve"), "no signature 'serve'"),
        (lambda: program.run(REQUEST, outputs=["scores"]), "no output 'scores'"),
        (lambda: Program(MODEL, threads=0), "threads must be"),
        (lambda: Program(b"\x08"), "must be a path"),
        (lambda: Program(tmp_path / "gone.onnx"), "does not exist"),
        (lambda: Program(EXAMPLE), r"Did you mean .*model\.onnx"),
    ):
        with pytest.raises(WoodstarError, match=words):
            call()


def test_a_signature_shows_only_names_types_and_shapes(tmp_path):
    program = Program(save(tmp_path, "(string[n, ?] x) => (string[n, ?] y) { y = Identity(x) }"))
    port = {"dtype": "string", "shape": ("n", None)}
    assert {name: asdict(each) for name, each in program.signatures.items()} == {
        "serving_default": {"inputs": ({"name": "x", **port},), "outputs": ({"name": "y", **port},)}
    }


def test_the_docs_list_the_builders_public_methods():
    page = (EXAMPLE.parents[1] / "docs" / "ranking.md").read_text()
    table = page.partition("| Kind | Methods |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)[`(]", table)) == set(METHODS)


def test_empty_lists_are_an_empty_batch(program):
    assert_matches(program.run(dict.fromkeys(REQUEST, ())), {"score": np.empty(0, np.float32)})


def test_outputs_can_be_chosen_and_share_no_memory(tmp_path):
    program = Program(save(tmp_path, "(float[n] x) => (float[n] a, float[n] b) { a = Identity(x)  b = Identity(x) }"))
    x = np.float32([1, 2])
    assert list(program.run({"x": x}, outputs=["b"])) == ["b"]
    a, b = program.run({"x": x}).values()
    a += 1
    program.run({"x": x * 5})
    assert (x.tolist(), a.tolist(), b.tolist()) == ([1, 2], [2, 3], [1, 2])


def test_strings_are_any_bytes_or_text(tmp_path):
    program = Program(save(tmp_path, "(string[n] x) => (string[n] y) { y = Identity(x) }"))
    assert program.run({"x": [b"k\0", "é", b"", b"\xff"]})["y"].tolist() == [b"k\0", "é".encode(), b"", b"\xff"]
    assert program.run({"x": np.array(["a", "猫"])})["y"].tolist() == [b"a", "猫".encode()]
    for wrong in [b"a", 1], [None], np.arange(2), ["\ud800"]:
        with pytest.raises(WoodstarError, match="'x'"):
            program.run({"x": wrong})


def test_a_closed_program_lets_go_of_its_file(tmp_path):
    path = save(tmp_path, "(int64 i) => (float y) { y = Gather(table, i) }", table=np.ones(9000, np.float32))

    def is_mapped():
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            return str(path) in maps.read()

    with Program(path) as program:
        assert program.run({"i": 3})["y"] == 1
        assert is_mapped()
    assert not is_mapped()
    with pytest.raises(WoodstarError, match="closed"):
        program.run({"i": 3})


def test_a_warm_start_needs_no_compiler_and_no_reader_of_models(program):
    script = (
        f"import sys, woodstar; print(woodstar.Program({str(MODEL)!r}).run({REQUEST})['score'][0].round(4)); "
        "print([name for name in ('xdsl', 'onnx', 'google.protobuf', 'pyarrow') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.456\n[]\n"


def test_a_changed_model_or_a_damaged_entry_is_compiled_again(tmp_path, own_cache, monkeypatch, capfd):
    compilations = count_compilations(monkeypatch)

    def answer():
        return Program(tmp_path / "model.onnx").run({"x": 2})["y"], len(compilations)

    save(tmp_path, "(float x) => (float y) { y = Add(x, x) }")
    assert [answer(), answer()] == [(4, 1), (4, 1)]
    save(tmp_path, "(float x) => (float y) { y = Sub(x, x) }")
    assert answer() == (0, 2)
    for entry in own_cache.glob("*.woodstar"):
        entry.write_bytes(entry.read_bytes().replace(b'"y"', b'"z"'))
    assert [answer(), answer()] == [(0, 3), (0, 3)]
    assert "is damaged" in capfd.readouterr().err


def test_without_a_cache_it_runs_from_memory(monkeypatch, tmp_path, capfd):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WOODSTAR_CACHE", str(tmp_path / "file" / "cache"))
    assert_matches(Program(MODEL).run(REQUEST), SCORES)
    assert "compiled again at each start" in capfd.readouterr().err


def test_a_missing_extra_is_named(own_cache, monkeypatch):
    monkeypatch.delitem(sys.modules, "woodstar.compiler.frontends.onnx", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(WoodstarError, match=r"needs the onnx package.*ranking"):
        Program(MODEL)


CUSTOM = """(float[n, 2, 2] x) => (float[n] det, float[n] low, float[n] high) {
    det = Det(x)  low, high = shop.Spread<by = 0.5, comment = "unused">(det) }"""


def determinant(g, x):
    return x[:, 0, 0] * x[:, 1, 1] - x[:, 0, 1] * x[:, 1, 0]


def test_users_define_missing_and_custom_ops(tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 2, 2)).astype(np.float32)
    det = reference(save(tmp_path, "(float[n, 2, 2] x) => (float[n] det) { det = Det(x) }"))({"x": x})["det"]
    path, calls = save(tmp_path, CUSTOM), []
    for scale in 1, 2:  # the second definition must not get the first one's plan

        def spread(g, x, *, by, scale=scale):
            calls.append(by)
            return x - by * scale, x + by * scale

        program = Program(path, ops={"Det": determinant, "shop.Spread": spread})
        for _ in range(2):
            assert_matches(program.run({"x": x}), {"det": det, "low": det - scale / 2, "high": det + scale / 2})
    assert calls == [0.5, 0.5]


@pytest.mark.parametrize(
    ("spread", "words"),
    [
        (lambda g, x: 1 / 0, "your definition raised ZeroDivisionError"),
        (lambda g, x: x, "has 2 outputs, but only 1"),
        (lambda g, x: None, "your definition returned None"),
        (lambda g, x: (x, None), "your definition returned None"),
        (lambda g, x: (x, x) if x > 0 else (x, -x), "neither true nor false"),
        (lambda g, x: g.weight("w", "float32", [2]), "has no attribute 'weight'"),
        ("spread", "must map each op's type to a function"),
    ],
)
def test_a_faulty_definition_is_explained(spread, words, tmp_path):
    with pytest.raises(WoodstarError, match=words):
        Program(save(tmp_path, CUSTOM), ops={"Det": determinant, "Spread": spread})
