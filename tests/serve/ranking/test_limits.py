"""Requests that ask for too much. benchmarks/limits makes them, and measures the refusals."""

import pytest

from benchmarks.limits import ranking_requests  # noqa: F401 (it adds its cases)
from tests.ranking.test_limits import assert_refused, cases
from tests.serve.ranking.helpers import write_version
from woodstar.serve.ranking import trial

TRY_IN_A_PROCESS = trial.Trials._try  # before conftest.py replaces it
SLOW = ("run: iterations of a loop that never ends", "run: iterations of all loops")


@pytest.mark.parametrize("name", cases("run", "serve ranking", slow=SLOW))
def test_what_is_beyond_a_limit_is_refused(name, tmp_path):
    assert_refused(name, tmp_path)


def test_a_version_that_never_loads_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "MAX_TRIAL_SECONDS", 0.1)
    (tmp_path / "ops.py").write_text("import time; time.sleep(600)")
    failure = TRY_IN_A_PROCESS(trial.Trials([str(tmp_path / "ops.py")]), write_version(tmp_path, 1))
    assert failure.endswith("took over 0.1 seconds, the limit.")
