"""The whole product on older CPUs."""

import json
import platform
import subprocess
import sys

import pytest

from tests.runtime.replay import require
from tests.tiny_models import tiny_model
from woodstar import LLM


@pytest.mark.emulated
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulator runs this machine's own Python")
@pytest.mark.parametrize(("cpu", "level"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_cpu_runs_its_best_level_and_nothing_wider(tmp_path, monkeypatch, cpu, level):
    require("qemu-x86_64")
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would make NumPy use the real CPU's instructions
    model = tiny_model("mixtral").write_gguf(tmp_path / "model.gguf", "q4_0")
    arguments = ["run", model, "--raw", "-p", "Hello there", "-n", "4", "--temperature", "0", "--json"]
    done = subprocess.run(
        ["qemu-x86_64", "-cpu", cpu, sys.executable, "-m", "woodstar", *arguments], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    answer, expected = json.loads(done.stdout), LLM(model).generate("Hello there", max_tokens=4, temperature=0)
    assert (answer["kernel_level"], answer["token_ids"]) == (level, expected.token_ids)
