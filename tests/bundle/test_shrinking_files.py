"""A mapped file that is cut short ends the process with a line that names it, and other faults are left to the host."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.bundle.make_fixtures import FIXTURES
from tests.bundle.programs import ROOT, call, compiled, on, runner_on


def report_of(path):
    advice = "Replace such a file only by renaming another over it."
    return f"woodstar: {path} was cut short or became unreadable while in use. {advice}\n"


def copied(source, folder):
    return shutil.copyfile(source, folder / f"小 {source.name}")


def python(code, *arguments, status):
    return call(sys.executable, "-c", f"import os, sys, woodstar\n{code}", *arguments, status=status).stderr.decode()


@on("host", "musl")
def test_in_a_c_program(target, tmp_path):
    program = compiled(target, ROOT / "tests/bundle/faults.c", tmp_path)
    sources = FIXTURES / "language-1.wsb", ROOT / "tests/vocab/fixtures/version-2.vocab", ROOT / "LICENSE"
    for cut, reports, status in (1, 1, 1), (2, 1, 1), (3, 1, 3), (1, 0, 4):
        paths = [copied(source, tmp_path) for source in sources]
        said = call(*program, *paths, cut, reports, status=status).stderr.decode()
        assert said == (report_of(paths[cut - 1]) if status == 1 else "")


def chat_while_cutting(command, path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, "-n", "2", "-t", "2"], **pipes) as process:
        process.stdin.write(b"Hello\n")
        process.stdin.flush()
        process.stdout.readline()
        os.truncate(path, 0)
        said = process.communicate(b"Again\n", timeout=60)[1].decode()
    assert process.returncode == 1 and said.count(report_of(path)) == 1, said


def test_in_woodstar_run(tmp_path):
    path = copied(FIXTURES / "language-1.wsb", tmp_path)
    chat_while_cutting([*runner_on("host"), path, "--chat", "--ids"], path)


MAP_BOTH = """
import faulthandler, mmap, signal
from woodstar.runtime.mapped_file import map_file
{before}
ours = map_file(open(sys.argv[1], "rb"))
map_file(open(sys.argv[1], "rb"))  # collected at once, so the next is likely to get its address
other = open(sys.argv[2], "rb")
theirs = mmap.mmap(other.fileno(), 0, prot=mmap.PROT_READ)
os.truncate(sys.argv[1], 0), os.truncate(sys.argv[2], 0)
{then}
"""


@pytest.mark.parametrize(
    ("before", "then", "status", "said"),
    [
        ("faulthandler.enable()", "ours[0]", 1, "a? was cut short"),
        ("faulthandler.enable()", "theirs[0]", -signal.SIGBUS, "Fatal Python error: Bus error"),
        ("", "theirs[0]", -signal.SIGBUS, ""),
        ("", "signal.raise_signal(signal.SIGBUS)", -signal.SIGBUS, ""),
        ("signal.signal(signal.SIGBUS, signal.SIG_IGN)", "signal.raise_signal(signal.SIGBUS)", 0, ""),
    ],
)
def test_pythons_other_faults_take_their_own_course(tmp_path, before, then, status, said):
    paths = tmp_path / "a\x1b", tmp_path / "b"
    for path in paths:
        path.write_bytes(b"x")
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    found = python(no_core + MAP_BOTH.format(before=before, then=then), *paths, status=status)
    assert said in found and ("woodstar:" in found) == (status == 1)
