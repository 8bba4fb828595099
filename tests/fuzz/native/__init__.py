"""Runs the C parsers under libFuzzer, ASan and UBSan. It needs clang and its runtime libraries."""

import os
import resource
import subprocess
import tempfile
from functools import cache
from pathlib import Path

TARGETS = ("bundle", "vocab_image", "request")
ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build/fuzz"

_FLAGS = "-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
_LONGEST_INPUT = {"request": 4096}


@cache
def build():
    """The folder of the programs. Each also runs a saved input that is given as its argument."""
    settings = ["-DCMAKE_C_COMPILER=clang", f"-DCMAKE_C_FLAGS={_FLAGS}", "-DWS_FUZZ=ON", "-DWS_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *settings], check=True, stdout=subprocess.DEVNULL)
    programs = [f"fuzz_{target}" for target in TARGETS]
    subprocess.run(["cmake", "--build", BUILD, "--target", *programs, "--", "--quiet"], check=True)
    return BUILD / "tests/fuzz/native"


def fuzz(target, seconds, seed=0, *, short=False):
    """Runs for so many seconds of CPU time. False if it finds a fault, whose input it leaves in BUILD.

    A short run starts from a few seeds. Any other starts from all, and from what earlier runs have found.
    """
    from tests.fuzz.native import seeds

    def limit_time():
        resource.setrlimit(resource.RLIMIT_CPU, (round(seconds), resource.RLIM_INFINITY))

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        folders = [work / "seeds"] if short else [BUILD / "corpus" / target, work / "seeds"]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(getattr(seeds, target)(work, short)):
            (work / "seeds" / str(number)).write_bytes(data)
        options = {
            "seed": seed + 1,  # 0 would ask for any
            "max_len": _LONGEST_INPUT.get(target, 2 * seeds.LARGEST),
            "timeout": 0,  # harness.c looks for hangs
            "rss_limit_mb": 2048,
            "malloc_limit_mb": 256,
            "entropic_scale_per_exec_time": 1,
            "reload": 0,
            "print_funcs": 0,
            "print_final_stats": 1,
            "artifact_prefix": f"{BUILD}/{target}-",
        }
        command = [build() / f"fuzz_{target}", *(f"-{key}={value}" for key, value in options.items()), *folders]
        return not subprocess.run(command, env=os.environ | {"WS_FUZZ_MODELS": name}, preexec_fn=limit_time).returncode
