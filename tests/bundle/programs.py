"""Builds C programs over the library: the package's own on this machine, or one from CMake alone for another target."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.runtime.replay import ROOT, require
from woodstar.cli.config import PREFIX

WARNINGS = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@dataclass(frozen=True)
class Target:
    """Targets with one `build` share it."""

    build: str
    compiler: str = "cc"
    flags: str = ""
    runner: tuple[str, ...] = ()
    has_toolchain: bool = False

    @property
    def is_windows(self):
        return "mingw" in self.compiler


def _cross(build, compiler, *runner, flags=""):
    return Target(build, compiler, f"-static {flags}", runner, has_toolchain=True)


_ARM = "arm64-musl", "aarch64-linux-musl-gcc", "qemu-aarch64", "-cpu"
TARGETS = {
    "host": Target("host"),
    "address": Target("address", flags="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"),
    "thread": Target("thread", flags="-O1 -fsanitize=thread"),
    "clang": Target("clang", "clang"),
    "musl": _cross("x86-64-musl", "x86_64-linux-musl-gcc"),
    "cortex-a72": _cross(*_ARM, "cortex-a72", flags="-mno-outline-atomics"),
    "arm-max": _cross(*_ARM, "max", flags="-mno-outline-atomics"),
    "arm-glibc": _cross("arm64", "aarch64-linux-gnu-gcc", "qemu-aarch64"),
    "wine": _cross("windows", "x86_64-w64-mingw32-gcc", "wine"),
}


def on(*names):
    marked = [pytest.param(name, marks=[] if name == "host" else pytest.mark.emulated) for name in names]
    return pytest.mark.parametrize("target", marked)


def call(*command, status=0, **options):
    environment = os.environ | {"WINEDEBUG": "-all", "WINEPREFIX": str(ROOT / "build/wine"), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=900, **{"env": environment} | options)
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")[-4000:]
    return done


@cache
def installed(name):
    """The folder with a target's bin/, include/ and lib/."""
    if name == "host":
        return PREFIX
    target = TARGETS[name]
    for program in target.compiler, *target.runner[:1]:
        require(program)
    folder = ROOT / "build" / f"c-{target.build}"
    how = [f"-DCMAKE_C_COMPILER={target.compiler}", f"-DCMAKE_C_FLAGS={target.flags}"]
    if target.has_toolchain:
        how = [f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/native/toolchains/{target.build}.cmake"]
        how.append("--fresh")  # CMake's cache would keep the flags of an older toolchain file
    call("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DWS_WERROR=ON", "-DCMAKE_INSTALL_LIBDIR=lib", *how)
    call("cmake", "--build", folder)
    call("cmake", "--install", folder, "--prefix", folder / "installed")
    return folder / "installed"


def runner_on(name):
    """The command that starts woodstar-run."""
    target = TARGETS[name]
    return [*target.runner, installed(name) / "bin" / f"woodstar-run{'.exe' * target.is_windows}"]


@cache
def config(*flags):
    return shlex.split(call(sys.executable, "-m", "woodstar", "config", *flags).stdout.decode())


def compiled(name, source: Path, folder: Path, *flags):
    """The command that runs a source file, linked statically."""
    target, prefix = TARGETS[name], installed(name)
    program = folder / f"{source.stem}{'.exe' * target.is_windows}"
    system = ["-lsynchronization"] if target.is_windows else ["-pthread", "-lm"]
    library = [f"-I{prefix}/include", source, prefix / "lib/libwoodstar.a", *system]
    call(target.compiler, *WARNINGS, *target.flags.split(), *flags, *library, "-o", program)
    return [*target.runner, program]
