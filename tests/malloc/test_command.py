"""`woodstar malloc`"""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.malloc.programs import run, succeeds
from woodstar import WoodstarError
from woodstar.cli.malloc import _preloading, library_path

COMMAND = [sys.executable, "-m", "woodstar", "malloc"]


def test_path_prints_a_variants_library():
    path = Path(succeeds([*COMMAND, "--variant", "debug", "--path"], None).removesuffix("\n"))
    assert (path.name, path.is_file()) == ("libwoodstar_malloc_debug.so", True)


def test_the_program_gets_the_library_and_otherwise_its_callers_environment():
    given = ["A=b=c d", "LD_PRELOAD=libm.so.6"]
    seen = succeeds(["env", "-i", *given, *COMMAND, "--", "/usr/bin/env"], None).splitlines()
    assert seen == ["A=b=c d", f"LD_PRELOAD={library_path('mt')}:libm.so.6"]


def test_the_programs_options_signals_and_status_are_its_own():
    script = 'grep -q libwoodstar_malloc_st /proc/$$/maps && echo "$0" && kill -PIPE $$'
    done = run([*COMMAND, "--variant", "st", "sh", "-c", script, "--path"], None)
    assert (done.returncode, done.stdout) == (-signal.SIGPIPE, "--path\n")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "either --path or a command"),
        (["--path", "--", "true"], 2, "either --path or a command"),
        (["--", "no-such-program"], 1, "Can't run no-such-program: No such file or directory."),
    ],
)
def test_a_mistake_gets_one_message(arguments, status, message):
    done = run([*COMMAND, *arguments], None)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_a_path_with_a_space_is_preloaded_in_place_of_another_variant(program, tmp_path):
    (tmp_path / "my programs").mkdir()
    library = Path(shutil.copy(library_path("mt"), tmp_path / "my programs"))
    environment = _preloading(library, {"LD_PRELOAD": str(library_path("debug"))})
    assert "debug" not in environment["LD_PRELOAD"]
    succeeds([program("interface"), "is_preloaded"], None, **environment)
    with pytest.raises(WoodstarError, match="can't preload"):
        _preloading(Path("/a:b", library.name), {})
