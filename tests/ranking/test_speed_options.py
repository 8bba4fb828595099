"""Generated kernels as a `Program` gets them, narrow tables, and the commands that tune and measure."""

import logging
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.ranking.cases import assert_matches, load_npz, zoo_folder
from tests.ranking.onnx_text import EXAMPLE, save
from woodstar import Program, WoodstarError
from woodstar.ranking import generation
from woodstar.ranking.profiling import profiled
from woodstar.ranking.ranker import REQUESTS_BEFORE_GENERATING
from woodstar.runtime import _native
from woodstar.runtime.assembler import TARGETS

X = {"x": np.linspace(-3, 3, 50, dtype=np.float32)}
generates = pytest.mark.skipif(
    _native.kernel_levels()[-1] not in TARGETS, reason="this level gets no generated kernels"
)


@pytest.fixture
def model(tmp_path, own_cache):
    return save(tmp_path, "(float[n] x) => (float[n] y) { t = Tanh(x)  y = Mul(t, x) }")


def kernels(program):
    with profiled(program._ranker) as profile:
        program.run(X)
    return list(profile.stages)


@generates
def test_kernels_arrive_in_the_background_at_the_lowest_priority_and_are_cached(model, monkeypatch):
    lowered = []
    monkeypatch.setattr(os, "sched_setscheduler", lambda pid, policy, _: lowered.append(policy))  # or it may starve
    with Program(model) as program:
        assert kernels(program) == ["map tanh,mul"]
        before = [program.run(X) for _ in range(REQUESTS_BEFORE_GENERATING)][-1]
        while any(thread.name == "woodstar-kernels" and not thread.join(0.01) for thread in threading.enumerate()):
            np.testing.assert_equal(program.run(X), before)
        assert (kernels(program), lowered) == (["generated tanh,mul"], [os.SCHED_IDLE])
        np.testing.assert_equal(program.run(X), before)

    script = f"""import sys, woodstar; program = woodstar.Program({str(model)!r}); program.wait()
from woodstar.ranking.profiling import profiled
with profiled(program._ranker) as profile: program.run({{"x": [1]}})
print(*profile.stages, {{"xdsl", "llvmlite"}} & sys.modules.keys())"""
    warm = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert warm.stdout == "generated tanh,mul set()\n"


@generates
def test_damaged_code_is_not_run_but_made_again(model):
    Program(model).wait()
    path = Program(model)._ranker.contexts().generation._entry.find()
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    program = Program(model)
    assert kernels(program) == ["map tanh,mul"]
    for _ in range(REQUESTS_BEFORE_GENERATING):  # so that `wait` meets a compilation that is under way
        program.run(X)
    program.wait()
    assert kernels(program) == ["generated tanh,mul"]


@generates
@pytest.mark.parametrize("python", ["/bin/false", "/no/such/python", None])
def test_a_compilation_that_fails_costs_only_speed(model, monkeypatch, caplog, python):
    if python:
        monkeypatch.setattr(sys, "executable", python)
    else:
        monkeypatch.setattr(generation, "find_spec", lambda name: None)
    with Program(model) as program, caplog.at_level(logging.WARNING):
        program.wait()
        assert_matches(program.run(X), {"y": np.tanh(X["x"]) * X["x"]})
        assert kernels(program) == ["map tanh,mul"]
    assert ("goes on with precompiled kernels" in caplog.text) == bool(python)


@pytest.mark.parametrize(
    "name",
    [
        "dlrm",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("din", "mmoe")),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("wide_deep", "wide_deep_example", "wide_deep_v1", "multihot", "din_onnx", "dlrm_dynamo")
        ),
    ],
)
def test_the_zoo_scores_alike_before_and_after_its_kernels_arrive(name, no_cache):
    folder = zoo_folder(name)
    cases = [
        [load_npz(folder / f"{kind}_{case}.npz") for kind in ("inputs", "outputs")] for case in ("b1", "mid", "edge")
    ]
    with Program(folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "saved_model") as program:
        before = [program.run(inputs) for inputs, _ in cases]
        waiting = threading.Thread(target=program.wait)
        waiting.start()
        for is_last in iter(lambda: not waiting.join(0.02) and not waiting.is_alive(), None):
            for (inputs, expected), first in zip(cases, before, strict=True):
                assert_matches(first, expected)
                np.testing.assert_equal(program.run(inputs), first)
            if is_last:
                break


@pytest.mark.parametrize(("table_type", "row_bytes", "error"), [("f16", 64, 2**-11), ("int8", 40, 1 / 254)])
def test_a_narrow_table_is_within_half_a_step_of_each_row(tmp_path, own_cache, table_type, row_bytes, error):
    table = (
        np.random.default_rng(0).standard_normal((300, 32), np.float32)
        * np.float32(np.geomspace(0.01, 900, 300))[:, None]
    )
    table[7], table[8] = 0, -2.5
    model = save(tmp_path, "(int64[n] ids) => (float[n, 32] y) { y = Gather(t, ids) }", t=table)
    for _ in range(2):  # the second time from the cache
        program = Program(model, table_type=table_type)
        found = program.run({"ids": np.arange(-300, 0)})["y"]
        assert (np.abs(found - table) <= 1.001 * error * np.abs(table).max(1, keepdims=True)).all()
        assert (found != table).any()
        assert program._ranker.weight_bytes == 300 * row_bytes
    np.testing.assert_array_equal(Program(model).run({"ids": [5]})["y"], table[5:6])
    with pytest.raises(WoodstarError, match=r"The id 300 is out of range.*'ids'"):
        program.run({"ids": [300]})

    table[9, 9] = {"f16": 70_000, "int8": np.inf}[table_type]
    with pytest.raises(WoodstarError, match=f"The table 't' has the value .*, which {table_type} can't hold"):
        Program(
            save(tmp_path, "(int64[n] ids) => (float[n, 32] y) { y = Gather(t, ids) }", t=table), table_type=table_type
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table_type": "int4"}, "table_type must be one of auto, f16, int8"),
        ({"patterns": [len]}, "patterns must be a list of woodstar.Pattern"),
        ({"patterns": 3}, "patterns must be a list of woodstar.Pattern"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(WoodstarError, match=message):
        Program(EXAMPLE / "model.onnx", **options)


def test_the_example_of_a_pattern_is_short_and_keeps_the_scores(own_cache):
    folder = EXAMPLE.parent / "patterns"
    assert len((folder / "pairs.py").read_text().splitlines()) < 30
    done = subprocess.run([sys.executable, "-B", folder / "gain.py"], capture_output=True, text=True, check=True)
    assert 0 < float(done.stdout.split()[-1].rstrip(".")) < 1e-5
