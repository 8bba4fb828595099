from pathlib import Path

import pytest

from tests.runtime.harness import Runner
from tests.runtime.replay import Replayer, build, require
from woodstar.runtime import _native

LEVELS = _native.kernel_levels()


def on_arm(level, cpu):
    require("aarch64-linux-gnu-gcc")
    require("qemu-aarch64")
    return Replayer(level, ["qemu-aarch64", "-cpu", cpu, build("arm64")])


def over_simde():
    if not Path("/usr/include/simde").is_dir() or "avx2" not in LEVELS:
        pytest.skip("this needs SIMDe and AVX2")
    return Replayer("avx512", [build("simde")])


EMULATED = {
    "neon-qemu": lambda: on_arm("neon", "cortex-a72"),
    "dotprod-qemu": lambda: on_arm("dotprod", "neoverse-n1"),
    "avx512-simde": over_simde,
    "asan": lambda: Replayer(LEVELS[-1], [build("address")]),
    # The sanitizer's shadow memory collides with widely randomised addresses.
    "tsan": lambda: Replayer(LEVELS[-1], ["setarch", "-R", build("thread")]),
}


@pytest.fixture(scope="session", params=[*LEVELS, *(pytest.param(n, marks=pytest.mark.emulated) for n in EMULATED)])
def runner(request):
    """Each level of this CPU; for `make test-all`, also the other levels and the sanitizers."""
    return EMULATED[request.param]() if request.param in EMULATED else Runner(request.param)
