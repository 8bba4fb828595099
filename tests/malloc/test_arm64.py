"""The allocator built alone for Arm64, with each page size, and in 39 bits of address space."""

import functools
import subprocess

import pytest

from tests.malloc.programs import HERE, compile_program, scenarios, succeeds
from tests.runtime.replay import require

pytestmark = pytest.mark.emulated
COMPILER = "aarch64-linux-gnu-gcc"
MACHINES = {
    "4 KB pages": [],
    "16 KB pages": ["-p", "16384"],
    "64 KB pages": ["-p", "65536"],
    "39 bits": ["-R", "512G"],
}


@pytest.fixture(scope="module")
def emulate(tmp_path_factory):
    require(COMPILER)
    require("qemu-aarch64")
    folder = tmp_path_factory.mktemp("arm64")
    settings = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", f"-DCMAKE_C_COMPILER={COMPILER}"]
    subprocess.run(["cmake", "-S", HERE / "../../native/malloc", "-B", folder, *settings, "-DWS_WERROR=ON"], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    program = functools.cache(lambda name: compile_program(f"{name}.c", folder / name, compiler=COMPILER))

    def run(machine, name, *arguments, library="libwoodstar_malloc.so"):
        qemu = ["qemu-aarch64", *MACHINES[machine], "-L", "/usr/aarch64-linux-gnu"]
        return succeeds([*qemu, "-E", f"LD_PRELOAD={folder / library}", program(name), *arguments], None)

    return run


@pytest.mark.parametrize("machine", MACHINES)
def test_stress(emulate, machine):
    assert int(emulate(machine, "stress", 7, 4, 6000)) < 100_000


def test_the_debug_build_under_stress(emulate):
    emulate("64 KB pages", "stress", 8, 3, 2000, library="libwoodstar_malloc_debug.so")


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("scenario", scenarios("interface"))
def test_interface(emulate, machine, scenario):
    emulate(machine, "interface", scenario)
