"""Builds the C programs of this folder, and runs them with a library preloaded."""

import os
import re
import resource
import subprocess
from pathlib import Path

from woodstar.cli.malloc import library_path

HERE = Path(__file__).parent
VARIANTS = ["mt", "st", "debug", "profile"]


def scenarios(program):
    return re.findall(r"SCENARIO\((\w+)\)", (HERE / f"{program}.c").read_text())


def compile_program(source, target, *flags, compiler="cc"):
    """Without builtins, or the compiler would leave out the calls that are being tested."""
    options = ["-O1", "-w", "-fno-builtin", "-D_GNU_SOURCE", "-pthread", "-rdynamic", *flags]
    subprocess.run([compiler, *options, HERE / source, "-o", target, "-ldl"], check=True)
    return target


def run(command, variant="mt", cwd=None, **environment):
    if variant:
        environment["LD_PRELOAD"] = library_path(variant)
    inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    return subprocess.run(
        list(map(str, command)), env=inherited | environment, cwd=cwd, capture_output=True, text=True, timeout=300
    )


def succeeds(command, variant="mt", **options):
    """The loader only warns if it can't preload, so nothing may be on standard error."""
    done = run(command, variant, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
