import errno
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.faults.damage import DAMAGE
from woodstar.errors import WoodstarError
from woodstar.formats.huge_pages import HUGE_PAGE
from woodstar.runtime import _native
from woodstar.store import cache, cache_folder, places, resolve, upkeep
from woodstar.store.fingerprints import build_hash

pytestmark = pytest.mark.usefixtures("cache_path")


@pytest.fixture
def model(tmp_path):
    def make(name="模型 a.gguf"):
        (tmp_path / name).write_bytes(b"weights")
        return resolve(tmp_path / name)

    return make


def used_ago(path, seconds):
    os.utime(f"{path}.json", (time.time() - seconds,) * 2)
    return path


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != "woodstar.lock")


def test_an_entry_is_found_by_kind_options_and_files(model):
    source = model()
    assert cache.Entry("plan", source, {"a": 1, "b": None}).find() is None
    cache.Entry("plan", source, {"a": 1, "b": None}).save(b"plan")
    assert cache.Entry("plan", source, {"b": None, "a": 1}).find().read_bytes() == b"plan"
    assert cache.Entry("plan", source, {"a": 2, "b": None}).find() is None
    assert cache.Entry("weights", source, {"a": 1, "b": None}).find() is None
    assert cache.Entry("plan", model("other.gguf"), {"a": 1, "b": None}).find() is None


def test_a_rewrite_that_keeps_size_and_mtime_misses(model):
    source = model()
    cache.Entry("plan", source).save(b"plan")
    before = source.path.stat()
    while source.path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of file times ticks coarsely
        source.path.write_bytes(b"WEIGHTS")
        os.utime(source.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.Entry("plan", source).find() is None


def test_another_build_misses(model, monkeypatch):
    source = model()
    cache.Entry("plan", source).save(b"plan")
    monkeypatch.setattr(cache, "build_hash", lambda: "next release")
    assert cache.Entry("plan", source).find() is None


def test_the_build_hash_follows_sources_and_native_code(tmp_path):
    def hash_of(name, files):
        for file, text in {"a.py": "1", "sub/native.so": "2", **files}.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
        return build_hash(tmp_path / name)

    base = hash_of("base", {})
    assert hash_of("compiled", {"__pycache__/a.pyc": "3"}) == base
    assert hash_of("edited", {"a.py": "3"}) != base
    assert hash_of("rebuilt", {"sub/native.so": "3"}) != base
    assert hash_of("new table", {"sub/table.json": "3"}) != base


@pytest.mark.parametrize("size", [0, 1, HUGE_PAGE, HUGE_PAGE + 1, 5 * HUGE_PAGE // 2])
def test_pieces_of_any_size_are_joined(model, size):
    data = np.frombuffer(random.Random(size).randbytes(size), np.uint8)
    entry = cache.Entry("weights", model())
    entry.create(size, [data[:7], b"", data[7:-3].tobytes(), data[max(7, size - 3) :]])
    assert entry.read() == data.tobytes()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("ending", ["", ".json"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_damaged_entry_is_made_again(model, monkeypatch, damage, ending, is_large):
    if is_large:
        monkeypatch.setattr(cache_folder, "ALWAYS_CHECKED_BYTES", 0)
    entry = cache.Entry("plan", model())
    DAMAGE[damage](Path(f"{entry.save(bytes(range(200)))}{ending}"))
    assert entry.find() is None
    assert upkeep.cached_models() == []
    assert entry.save(b"again").read_bytes() == b"again"


def test_a_small_entry_is_always_read_and_a_large_one_only_after_a_write(model, monkeypatch):
    """Putting the time back stands for damage that the file system does not see."""
    entry, checksum, calls = cache.Entry("weights", model()), _native.checksum, []
    path = entry.save(b"weights")
    made = path.stat().st_mtime_ns
    with monkeypatch.context() as patch:
        patch.setattr(cache_folder, "ALWAYS_CHECKED_BYTES", 0)
        patch.setattr(_native, "checksum", lambda *given: calls.append(1) or checksum(*given))
        assert (entry.find(), len(calls)) == (path, 0)
        path.touch()
        assert (entry.find(), entry.find(), len(calls)) == (path, path, 1)
    path.write_bytes(b"WEIGHTS")
    os.utime(path, ns=(made, made))
    assert entry.find() is None


@pytest.mark.parametrize("name", ["woodstar.lock", f"{'0' * 32}.woodstar.{'0' * 16}"])
def test_a_folder_in_the_place_of_a_lock_or_a_part(model, cache_path, name):
    (cache_path / name / "inner").mkdir(parents=True)
    assert cache.Entry("plan", model()).save(b"plan").read_bytes() == b"plan"
    assert len(names(cache_path)) == 2


def test_replacing_and_discarding(model, cache_path):
    entry = cache.Entry("plan", model())
    entry.save(b"plan")
    assert entry.save(b"next").read_bytes() == b"plan"
    entry.save(b"next", replace=True)
    assert entry.read() == b"next"
    entry.discard()
    assert names(cache_path) == []


@pytest.mark.parametrize("raised", [KeyboardInterrupt(), OSError(errno.EIO, "The model's disk failed")])
def test_a_failure_of_the_pieces_leaves_nothing(model, cache_path, raised):
    def pieces():
        yield b"half"
        raise raised

    with pytest.raises(type(raised)):
        cache.Entry("plan", model()).create(8, pieces())
    assert names(cache_path) == []


def test_a_model_that_changes_while_it_is_read_is_not_cached(model, cache_path):
    source = model()
    with pytest.raises(WoodstarError, match="changed while"):
        cache.Entry("plan", source).create(8, (bytes(source.path.write_bytes(x)) for x in [b"newer weights"]))
    assert names(cache_path) == []


def test_of_many_that_start_at_once_one_does_the_work(model):
    source, writers = model(), []

    def pieces():
        writers.append(1)
        time.sleep(0.1)
        yield b"plan"

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda _: cache.Entry("plan", source).create(4, pieces()).read_bytes(), range(6)))
    assert found == [b"plan"] * 6
    assert len(writers) == 1


def test_a_living_writer_is_left_alone_and_a_killed_one_is_cleaned_up(model, cache_path):
    source = model()
    started, announce = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            cache.Entry("weights", source).create(100, ((os.write(announce, b"!"), time.sleep(60)) for _ in [0]))
        finally:
            os._exit(1)
    try:
        os.close(announce)
        assert os.read(started, 1) == b"!"
        [part] = names(cache_path)
        assert cache.Entry("weights", source).find() is None
        cache.Entry("plan", source).save(b"plan")
        upkeep.clear()
        assert names(cache_path) == [part]
    finally:
        os.close(started)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    assert cache.Entry("weights", source).save(b"whole").read_bytes() == b"whole"
    assert part not in names(cache_path)


def test_the_least_recently_used_goes(model, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE_SIZE", "3kB")
    source = model()
    entries = [cache.Entry("plan", source, {"n": n}) for n in range(4)]
    for age, entry in zip((30, 20, 10), entries, strict=False):
        used_ago(entry.save(bytes(1000)), age)
    entries[0].find()
    entries[3].save(bytes(1000))
    assert [entry.find() is not None for entry in entries] == [True, False, True, True]


def test_what_can_never_hit_again_goes_first(model, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE_SIZE", "2000")
    kept, deleted = model("kept.gguf"), model("deleted.gguf")
    old = used_ago(cache.Entry("plan", kept).save(bytes(1000)), 9999)
    recent = cache.Entry("plan", deleted).save(bytes(1000))
    deleted.path.unlink()
    cache.Entry("weights", kept).save(bytes(1000))
    assert (old.exists(), recent.exists()) == (True, False)


def test_an_upgrade_drops_its_own_old_entries_but_not_another_installations(model, tmp_path, monkeypatch):
    source = model()

    def made_by(package):
        with monkeypatch.context() as patch:
            patch.setattr(cache, "PACKAGE", package)
            patch.setattr(cache, "build_hash", lambda: f"older build in {package}")
            return cache.Entry("plan", source).save(b"plan")

    paths = [made_by(package) for package in (cache.PACKAGE, tmp_path, tmp_path / "uninstalled")]
    for path in paths:
        used_ago(path, cache_folder.STALE_GRACE_SECONDS + 1)
    cache.Entry("plan", source).save(b"plan")
    assert [path.exists() for path in paths] == [False, True, False]


def test_nothing_is_evicted_for_an_entry_that_cannot_fit(model, monkeypatch):
    source = model()
    small = cache.Entry("plan", source).save(bytes(100))
    monkeypatch.setenv("WOODSTAR_CACHE_SIZE", "5000")
    with pytest.raises(cache.Unavailable, match="6 kB is over the cache's limit"):
        cache.Entry("weights", source).save(bytes(6000))
    monkeypatch.setattr(cache, "free_disk", lambda folder: 1000)
    with pytest.raises(cache.Unavailable, match="has 1 kB free, too little to add 4 kB"):
        cache.Entry("weights", source).save(bytes(4000))
    assert small.exists()


def test_a_short_disk_evicts_too(model, monkeypatch):
    source = model()
    old = cache.Entry("plan", source).save(bytes(5000))
    monkeypatch.setattr(cache, "free_disk", lambda folder: 10)
    assert cache.Entry("weights", source).save(bytes(1000)).exists()
    assert not old.exists()


def test_other_files_in_the_folder_are_never_touched(model, cache_path, monkeypatch):
    monkeypatch.setenv("WOODSTAR_CACHE_SIZE", "1000")
    theirs = ["notes.woodstar", "0" * 32, "0" * 32 + ".json", "0" * 32 + ".woodstar.bak", "x.tmp", "plans/a.woodstar"]
    for name in theirs:
        (cache_path / name).parent.mkdir(parents=True, exist_ok=True)
        (cache_path / name).write_bytes(bytes(2000))
    for name in "abc":
        cache.Entry("plan", model(f"{name}.gguf")).save(bytes(800))
    assert upkeep.clear() == 800
    assert names(cache_path) == sorted(name.split("/")[0] for name in theirs)
    assert all((cache_path / name).stat().st_size == 2000 for name in theirs)


def test_a_folder_that_cannot_be_made(model, monkeypatch):
    source = model()
    monkeypatch.setenv("WOODSTAR_CACHE", str(source.path / "cache"))
    assert cache.Entry("plan", source).find() is None
    with pytest.raises(cache.Unavailable, match=r"cache can't be written \(Not a directory\)"):
        cache.Entry("plan", source).save(b"plan")
    assert upkeep.cached_models() == []


def test_a_read_only_cache_still_serves(model, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    source = model()
    cache.Entry("plan", source).save(b"plan")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(cache_folder, "locked", refuse)
    assert cache.Entry("plan", source).find().read_bytes() == b"plan"
    with pytest.raises(cache.Unavailable, match="Read-only"):
        cache.Entry("weights", source).save(b"weights")


def test_no_home(model, homeless):
    entry = cache.Entry("plan", model())
    assert entry.find() is None
    with pytest.raises(cache.Unavailable, match="no home folder"):
        entry.save(b"plan")
    assert upkeep.clear() == 0


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({}, "/home/me/.cache/woodstar"),
        ({"XDG_CACHE_HOME": "/xdg"}, "/xdg/woodstar"),
        ({"XDG_CACHE_HOME": "relative", "WOODSTAR_CACHE": ""}, "/home/me/.cache/woodstar"),
        ({"XDG_CACHE_HOME": "/xdg", "WOODSTAR_CACHE": "~/big"}, "/home/me/big"),
    ],
)
def test_the_place(homeless, monkeypatch, variables, folder):
    for name, value in {"HOME": "/home/me", **variables}.items():
        monkeypatch.setenv(name, value)
    assert places.cache_folder() == Path(folder)


def test_removing_a_model_by_any_route_even_once_it_is_gone(model, tmp_path, monkeypatch):
    first, second = model("a.gguf"), model("b.gguf")
    for source in (first, second):
        cache.Entry("plan", source).save(bytes(10))
        cache.Entry("weights", source).save(bytes(90))
    first.path.unlink()
    listed = [(model.name, model.size, model.stale_size) for model in upkeep.cached_models()]
    assert sorted(listed) == [(first.name, 100, 100), (second.name, 100, 0)]
    (tmp_path / "link").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert upkeep.remove_model("link/a.gguf") == 100
    assert [model.name for model in upkeep.cached_models()] == [second.name]
    with pytest.raises(WoodstarError, match=r"nothing for a\.gguf"):
        upkeep.remove_model("a.gguf")
