import re

import pytest

from tests.fuzz.native import TARGETS, fuzz
from tests.runtime.replay import require


@pytest.mark.emulated
@pytest.mark.parametrize("target", TARGETS)
def test_a_short_run_finds_nothing(target, capfd):
    require("clang")
    assert fuzz(target, 3, short=True)
    assert int(re.search(r"new_units_added: +(\d+)", capfd.readouterr().err)[1]) > 0
