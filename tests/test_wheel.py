"""The package as pip builds it."""

import os
import sys
import zipfile

import pytest

from tests.bundle.programs import call
from tests.runtime.replay import ROOT
from tests.tiny_models import tiny_model


@pytest.mark.slow
def test_a_wheel_runs_a_prompt_and_has_the_libraries(tmp_path):
    call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")

    def woodstar(*words):
        paths = os.pathsep.join([str(site), *sys.path])  # -S keeps the editable install's hook out
        done = call(sys.executable, "-S", "-m", "woodstar", *words, env=os.environ | {"PYTHONPATH": paths})
        return done.stdout.decode().strip()

    assert woodstar("run", tiny_model().write_gguf(tmp_path / "m.gguf"), "-p", "Hello", "-n", 3, "--json")
    assert woodstar("config", "--prefix") == str(site / "woodstar/sdk")
    assert all((site / "woodstar/sdk" / name).is_file() for name in ("lib/libwoodstar.a", "bin/woodstar-run"))
    assert woodstar("malloc", "--path").startswith(str(site))
