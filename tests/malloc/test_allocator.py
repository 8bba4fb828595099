"""The scenarios in this folder's C programs, and loading the library in other ways."""

import mmap
import platform
import sys

import pytest

from tests.malloc.programs import HERE, VARIANTS, compile_program, scenarios, succeeds
from woodstar.cli.malloc import library_path


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("scenario", scenarios("interface"))
def test_interface(program, scenario, variant):
    succeeds([program("interface"), scenario], variant)


@pytest.mark.parametrize("scenario", scenarios("memory"))
def test_memory(program, scenario):
    if scenario == "realloc_moves_pages" and [int(part) for part in platform.release().split(".")[:2]] < [5, 7]:
        pytest.skip("before Linux 5.7, realloc copies")
    succeeds([program("memory"), scenario])


def test_the_single_threaded_build_gives_memory_back_too(program):
    succeeds([program("memory"), "idle_program_gives_back_small_blocks"], "st")


@pytest.mark.parametrize("scenario", scenarios("threads"))
def test_threads(program, scenario):
    succeeds([program("threads"), scenario])


def test_the_debug_build_survives_fork(program):
    succeeds([program("threads"), "fork_a_few_times"], "debug")


def test_it_starts_under_an_address_limit(program):
    succeeds(["sh", "-c", 'ulimit -v 524288 && exec "$0" address_limit', program("memory")])


@pytest.mark.parametrize(
    ("variant", "seed", "threads", "steps"),
    [("mt", 1, 4, 8000), ("mt", 2, 40, 600), ("st", 3, 0, 12000), ("debug", 4, 3, 4000), ("profile", 5, 3, 4000)],
)
def test_stress(program, variant, seed, threads, steps):
    bytes_in_use = int(succeeds([program("stress"), seed, threads, steps], variant))
    assert bytes_in_use < 20_000 or variant == "debug"  # whose quarantine is still full


@pytest.mark.parametrize("page", [16384, 65536])
def test_only_whole_pages_go_back(tmp_path, page):
    if page < mmap.PAGESIZE:
        pytest.skip("this machine's pages are larger")
    succeeds([compile_program("stress.c", tmp_path / "stress", HERE / "large_pages.c", f"-DPAGE={page}"), 9, 2, 3000])


def test_cxx_operators(tmp_path):
    flags = ["-std=c++17", "-fsized-deallocation", "-fPIC"]
    executable = compile_program("operators.cpp", tmp_path / "operators", *flags, compiler="c++")
    for variant in VARIANTS:
        succeeds([executable], variant)
    library = compile_program("operators.cpp", tmp_path / "operators.so", *flags, "-shared", compiler="c++")
    assert (
        succeeds([sys.executable, "-c", f"import ctypes; print(ctypes.CDLL('{library}').check_operators())"]) == "0\n"
    )


LOAD_LATE = """
import _ctypes, ctypes, sys
from concurrent.futures import ThreadPoolExecutor
import numpy

old = ThreadPoolExecutor(1)
old.submit(int).result()
library = ctypes.CDLL(sys.argv[1])
malloc, free = library.malloc, library.free
malloc.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

def work():
    blocks = [malloc(size) for size in [8, 900, 20_000] * 200 + [30_000_000]]
    for at, block in enumerate(blocks):
        ctypes.c_long.from_address(block).value = at
    assert [ctypes.c_long.from_address(block).value for block in blocks] == list(range(len(blocks)))
    for block in blocks:
        free(block)
    return len(set(blocks))

print(old.submit(work).result(), ThreadPoolExecutor(1).submit(work).result(), work())
libc = ctypes.CDLL("libc.so.6")
libc.malloc.restype = ctypes.c_void_p
free(libc.malloc(100))
_ctypes.dlclose(library._handle)
old.shutdown()  # its thread ends after the library was closed
"""


def test_dlopen_serves_old_and_new_threads():
    served = succeeds([sys.executable, "-c", LOAD_LATE, library_path("mt")], variant=None, OPENBLAS_NUM_THREADS="1")
    assert served == "601 601 601\n"
