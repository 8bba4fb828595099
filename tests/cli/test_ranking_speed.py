"""`bench`, `tune`, `--profile`, `--patterns` and `--table-type` on ranking models."""

import re

import numpy as np
import pytest

from tests.ranking.onnx_text import EXAMPLE, save
from woodstar.cli import ranking_reports
from woodstar.ranking import generation, tuning

MODEL, ROWS = EXAMPLE / "model.onnx", EXAMPLE / "rows.csv"
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(ranking_reports, "_RUN_SECONDS", 0.002)
    monkeypatch.setattr(generation, "find_spec", lambda name: None)


def test_bench_takes_a_files_rows_or_makes_some_up(woodstar):
    facts = woodstar("bench", MODEL, "--input", ROWS, "--batch-size", 5, "-t", 1, "--profile", "--json").json()
    assert (facts["rows_per_request"], facts["threads"]) == (5, 1)
    assert 0 < facts["seconds"]["median"] <= facts["seconds"]["p99"] <= facts["seconds"]["worst"]
    assert facts["profile"]["stages"]["bags"]["calls"] == facts["profile"]["requests"]
    made_up = woodstar("bench", MODEL, "--profile")
    assert made_up.out.splitlines()[-1].split()[0] == "256"
    assert "rows are made up" in made_up.err
    assert "\nbags " in made_up.err


def test_bench_refuses_what_it_cannot_measure(woodstar, tmp_path):
    assert woodstar("bench", MODEL, "--depth", 3).status == 2
    picky = save(tmp_path, "(int64[n] x) => (int64[n] y) { y = Div(x, x) }")
    assert "refuses made-up rows, so give it real ones with --input" in woodstar("bench", picky).err


def test_predict_shows_a_profile_beside_its_scores(woodstar):
    result = woodstar("predict", MODEL, "--input", ROWS, "--profile")
    assert result.out == woodstar("predict", MODEL, "--input", ROWS).out
    assert "\nbags " in result.err


def test_tune_keeps_the_quickest_and_the_model_uses_it(woodstar, tmp_path, monkeypatch):
    w, x = RANDOM.integers(-3, 4, (20, 40)).astype(np.float32), RANDOM.integers(-3, 4, (70, 20)).astype(np.float32)
    model = save(tmp_path, "(float[n, 20] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=w)
    assert (
        "weight 20 x 40: small for 1, 2-7 rows; tiled for 8-63, 64+ rows\n"
        in woodstar("compile", model, "--explain").out
    )
    measured = woodstar("tune", model, "--json").json()["products"]["weight 20 x 40"]
    assert len(measured["methods"]) == 4
    assert min(measured["seconds"]) > 0

    monkeypatch.setattr(tuning, "_race", lambda ways: {way: 1 if way[1] == "blas" else 2 for way in ways})
    assert "blas 1,000,000.0 µs, 2.00x" in woodstar("tune", model).out
    assert "weight 20 x 40: blas, as tuned" in woodstar("compile", model, "--explain").out
    assert "weight 20 x 40: tiled\n" in woodstar("compile", model, "--explain", "--disable-pass", "select-kernels").out
    np.savez(tmp_path / "x.npz", x=x)
    np.savez(tmp_path / "y.npz", y=x @ w)
    assert woodstar("predict", model, "--input", tmp_path / "x.npz", "--expect", tmp_path / "y.npz").status == 0


def test_compile_reports_what_narrow_tables_do_to_the_scores(woodstar, tmp_path):
    table, rows = RANDOM.standard_normal((1000, 32), np.float32), tmp_path / "ids.npz"
    model = save(tmp_path, "(int64[n] ids) => (float[n, 32] y) { y = Gather(t, ids) }", t=table)
    np.savez(rows, ids=np.arange(10))
    sizes, _, scores = woodstar("compile", model, "--table-type", "f16", "--input", rows).out.splitlines()
    assert re.fullmatch(r"Weights: 128\S* [kK]B, and 64\S* [kK]B with tables in f16.", sizes)
    errors = np.abs(table[:10].astype(np.float16) - table[:10])
    assert scores.split() == ["y", "320", str((errors > 0).sum()), f"{errors.mean():.2g}", f"{errors.max():.2g}"]
    assert woodstar("compile", model, "--input", rows).status == 2


def test_patterns_come_from_a_file(woodstar, tmp_path):
    text = """(float[n, 30, 8] x) => (float[n, 1, 8] y) <int64[1] axes = {1}> {
        a = Gather<axis = 1>(x, left)  b = Gather<axis = 1>(x, right)  p = Mul(a, b)  y = ReduceSum(p, axes) }"""
    left, right = map(np.ascontiguousarray, np.triu_indices(30, 1))
    explain = "--explain", "--patterns", EXAMPLE.parent / "patterns" / "pairs.py"
    assert "pattern all_pairs: an" in woodstar("compile", save(tmp_path, text, left=left, right=right), *explain).out
    other = save(tmp_path, text, left=left, right=right[::-1].copy())
    assert "its condition does not hold" in woodstar("compile", other, *explain).out
    (tmp_path / "empty.py").touch()
    assert "PATTERNS in" in woodstar("compile", other, "--patterns", tmp_path / "empty.py").err
