"""What the debug, single-threaded and profile builds add."""

import json
import re
import signal
import sys

import pytest

from tests.malloc.programs import HERE, run, succeeds

SIZES = [40, 5000, 300_000]


def assert_stops(command, variant, message):
    done = run(command, variant)
    assert done.returncode == -signal.SIGABRT
    assert re.fullmatch(f"woodstar malloc: {message}\n", done.stderr), done.stderr


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("double_free", "double free of 0x.*: its {size} bytes were already freed"),
        ("realloc_after_free", "invalid realloc of 0x.*: its {size} bytes were already freed"),
        ("free_inside", "invalid free of 0x.*: no block starts there.*"),
        ("free_of_stack", "invalid free of 0x.*: it is not from this allocator"),
        ("overrun_by_one", "overrun of the {size} bytes at 0x.*: byte {size} was written"),
        ("overrun_then_realloc", "overrun of the {size} bytes at 0x.*"),
        ("overrun_far", "overrun of the block at 0x.*: its end is overwritten.*"),
        ("write_after_free", "write after free to the {size} bytes at 0x.*: byte {half} was written"),
        ("write_after_free_then_go_on", "write after free to the {size} bytes at 0x.*: byte {half} was written"),
        ("write_after_realloc", "write after free to the {size} bytes at 0x.*: byte 0 was written"),
    ],
)
def test_the_debug_build_names_a_mistake(program, mistake, size, message):
    assert_stops([program("misuse"), mistake, size], "debug", message.format(size=size, half=size // 2))


@pytest.mark.parametrize("size", SIZES)
def test_the_debug_build_passes_a_correct_program(program, size):
    succeeds([program("misuse"), "nothing", size], "debug")


@pytest.mark.parametrize("mistake", ["double_free", "free_inside"])
def test_every_build_refuses_a_bad_free_of_a_run(program, mistake):
    assert_stops([program("misuse"), mistake, 300_000], "mt", r"free\(0x.*\): no block starts there.*")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("mistake", ["second_thread_allocates", "second_thread_frees"])
def test_the_single_threaded_build_stops_a_second_thread(program, mistake, size):
    assert_stops([program("misuse"), mistake, size], "st", "a second thread used the single-threaded build.*")


def read_profile(folder):
    [file] = folder.iterdir()
    assert re.fullmatch(r"woodstar-malloc-\d+\.json", file.name)
    return json.loads(file.read_text())


def test_a_profile_counts_each_allocation_at_one_level(program, profiles):
    succeeds([program("stress"), 6, 4, 4000], "profile")
    profile = read_profile(profiles)
    assert sum(profile["level_hits"].values()) == sum(row["allocations"] for row in profile["size_classes"])
    assert min(profile["level_hits"].values()) > 0
    assert profile["live_bytes"] < 100_000 < profile["peak_live_bytes"] <= profile["peak_held_bytes"]
    waste = 1 - profile["peak_live_bytes"] / profile["peak_held_bytes"]
    assert profile["external_fragmentation"] == pytest.approx(waste, abs=2e-4)


def test_a_profile_has_the_fields_and_counts_of_version_1(program, profiles):
    succeeds([program("misuse"), "nothing", 4000], "profile")
    profile, expected = read_profile(profiles), json.loads((HERE / "profile_v1.json").read_text())
    assert (list(profile), list(profile["level_hits"])) == (list(expected), list(expected["level_hits"]))
    assert profile["version"] == 1
    assert {"up_to_bytes": 4096, "allocations": 1, "frees": 1, "requested_bytes": 4000} in profile["size_classes"]


def test_a_profile_goes_to_the_folder_that_the_program_started_in(profiles):
    succeeds([sys.executable, "-Sc", "import os; os.chdir('/')"], "profile", cwd=profiles, WOODSTAR_MALLOC_PROFILE="")
    assert read_profile(profiles)["peak_live_bytes"] > 100_000


def test_a_profile_that_cannot_be_written_is_reported(program, tmp_path):
    done = run([program("misuse"), "nothing", 1], "profile", WOODSTAR_MALLOC_PROFILE=tmp_path / "absent")
    assert done.returncode == 0
    assert re.fullmatch(r"woodstar malloc: can't write .*/absent/.*json: No such file or directory\n", done.stderr)
