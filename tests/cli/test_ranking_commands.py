"""`inspect` and `compile` on ranking models, and the documents' own examples."""

import re
import shlex

import numpy as np

from tests.ranking.cases import count_compilations
from tests.ranking.onnx_text import EXAMPLE, save
from woodstar.compiler.builder import Builder
from woodstar.compiler.frontends.onnx import supported_ops

ROOT = EXAMPLE.parents[1]
MANUAL = (ROOT / "docs" / "ranking.md").read_text()


def section(title):
    return MANUAL.split(f"# {title}\n")[1].split("\n#")[0]


def test_inspect_shows_signatures(woodstar):
    lines = woodstar("inspect", EXAMPLE / "model.onnx").out.splitlines()
    assert lines[0] == "Signature serving_default"
    assert [" ".join(line.split()) for line in lines[4:6]] == [
        "input viewed_offsets int64 [rows] of the list viewed",
        "output score float32 [rows]",
    ]
    signature = woodstar("inspect", EXAMPLE / "model.onnx", "--json").json()["signatures"]["serving_default"]
    assert signature["inputs"][2] == {"name": "viewed", "dtype": "int64", "shape": ["views"], "optional": False}


def test_compile_explains_the_passes_and_any_can_be_switched_off(woodstar, tmp_path):
    model = save(tmp_path, "(float[n] x) => (float[n] y) { t = Neg(x)  y = Relu(t) }")
    assert "map of 2 steps: neg, max" in woodstar("compile", model, "--explain").out
    assert "2 apply" in woodstar("compile", model, "--explain", "--disable-pass", "fuse-maps").out
    scored = woodstar("predict", model, "--input", "-", "--disable-pass", "fuse-maps", stdin=b"x\n-2\n")
    assert scored.out == "y\n2.0\n"
    refused = woodstar("compile", model, "--disable-pass", "fuse")
    assert refused.status == 1
    assert "There is no pass named 'fuse'" in refused.err


def test_compile_fills_the_cache_and_can_show_the_ir(woodstar, tmp_path, monkeypatch):
    model = save(tmp_path, "(float[n] x) => (float[n] y) { unused = Exp(x)  y = Tanh(x) }")
    ir = woodstar("compile", model, "--emit-ir").out
    assert "tanh" in ir
    assert "exp" not in ir
    compilations = count_compilations(monkeypatch)
    assert woodstar("compile", model).status == 0
    assert len(compilations) == 1
    assert woodstar("predict", model, "--input", "-", stdin=b"x\n0\n").out == "y\n0.0\n"
    assert len(compilations) == 1
    assert str(model) in woodstar("cache", "list").out
    assert woodstar("cache", "remove", model).status == 0
    assert str(model) not in woodstar("cache", "list").out


def test_a_language_models_commands_point_to_predict(woodstar):
    result = woodstar("run", EXAMPLE / "model.onnx", "-p", "hi")
    assert (result.status, "predict" in result.err) == (1, True)


def test_the_manuals_own_op_runs(woodstar, tmp_path):
    (tmp_path / "ops.py").write_text(re.search(r"```python\n(.*?)```", section("Your own ops"), re.DOTALL)[1])
    text = """(int64[k] ids, int64[n] ids_lengths) => (float[n, 1] y) {
        y = shop.PooledLookup<mode = "mean">(t, ids, ids_lengths) }"""
    model = save(tmp_path, text, t=np.float32([[1], [2], [4]]))
    run = "predict", model, "--input", "-"
    assert "shop.PooledLookup (node 'y'): not supported" in woodstar(*run).err
    result = woodstar(*run, "--ops", tmp_path / "ops.py", stdin=b"key,ids\na,0|2\nb,\nc,1\nd,\n")
    assert result.out.split() == ["y", "2.5", "0.0", "2.0", "0.0"]
    for command in "inspect", "compile":
        assert woodstar(command, model, "--ops", tmp_path / "ops.py").status == 0
    (tmp_path / "ops.py").write_text("\nOPS = {'a': b}\n")
    assert "ops.py, line 2, raised NameError" in woodstar(*run, "--ops", tmp_path / "ops.py").err


def test_the_readmes_command_scores_the_example(woodstar, monkeypatch):
    monkeypatch.chdir(ROOT)
    (command,) = re.findall(r"^woodstar (predict .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    header, first, *rest = woodstar(*shlex.split(command)).out.splitlines()
    assert (header, first[:10], len(rest)) == ("name,score", "tent,0.456", 9)


def test_the_manual_lists_the_ops_of_the_table():
    heading, listed = section("ONNX ops").strip().split("\n\n")[:2]
    assert listed.replace(",", " ").split() == supported_ops()
    assert f"These {len(supported_ops())} ops" in heading


def test_the_builder_has_what_the_manual_lists():
    cells = [line.split("|")[2] for line in section("The builder").splitlines() if line.startswith("| ")]
    names = re.findall(r"`(\w+)", " ".join(cells))
    assert len(names) > 50
    assert [name for name in names if not callable(getattr(Builder, name, None))] == []
