"""The package as pip builds it."""

import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.bundle.programs import call
from tests.runtime.replay import ROOT


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path, monkeypatch):
    pip, python = [sys.executable, "-m", "pip", "-q"], tmp_path / "venv/bin/python"
    call(
        *pip,
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-C",
        "build-dir=build/wheel",
        "-w",
        tmp_path,
        ROOT,
        env=None,
    )
    venv.create(tmp_path / "venv", symlinks=True)
    call(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # The dependencies come from here, but not the editable install: a folder that a .pth file names is no site.
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (site / "dependencies.pth").write_text(str(Path(np.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    assert call(python, ROOT / "tests/wheel_smoke.py").stdout == b"The wheel works.\n"
