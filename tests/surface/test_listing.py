import re

import pytest

from tests.surface import c_names
from tests.surface.listing import SECTIONS, broken, found, recorded
from woodstar.cli.config import PREFIX
from woodstar.runtime import _native


@pytest.mark.parametrize("section", SECTIONS)
def test_the_surface_is_as_recorded(section):
    promised, lines = recorded()[section], found(section)
    assert lines
    assert broken(promised, lines) == [], "These are public, so they can neither go nor change. Add beside them."
    assert broken(lines, promised) == [], (
        "These are new. If they are to be public for good, document them and run `python -m tests.surface.listing`."
    )


def test_no_section_is_forgotten():
    assert list(recorded()) == list(SECTIONS)


def test_the_libraries_export_the_headers_functions_and_no_others():
    declared = sorted(re.search(r"(\w+)\(", line)[1] for line in c_names.prototypes())
    assert c_names.exported(PREFIX / "lib/libwoodstar.so") == declared
    assert [name for name in c_names.exported(_native.__file__) if name.startswith("ws_")] == []
