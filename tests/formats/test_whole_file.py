import os
import threading

import pytest

from woodstar import WoodstarError
from woodstar.formats import whole_file
from woodstar.formats.whole_file import require_writable, scratch_folder, write_whole, writing_whole


def test_the_file_is_synced_before_it_gets_its_name(tmp_path, monkeypatch):
    path, seen = tmp_path / "out", []
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((os.pread(file, 9, 0), path.read_bytes())))
    write_whole(path, b"new")
    assert (seen, path.read_bytes(), os.listdir(tmp_path)) == ([(b"new", b"old")], b"new", ["out"])  # noqa: PTH208


@pytest.mark.parametrize("name", ["out", "é" * 127])
def test_a_link_and_the_permissions_stay(tmp_path, name):
    (target := tmp_path / name).touch(0o600)
    (link := tmp_path / "link").symlink_to(name)
    write_whole(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o600)
    write_whole(link, b"ours", disposable=True)
    assert (link.read_bytes(), target.read_bytes()) == (b"ours", b"new")


def test_what_a_killed_writer_left_is_taken_over(tmp_path):
    path, part = tmp_path / "out", tmp_path / "out.incomplete"
    part.write_bytes(b"longer than the new file")
    write_whole(path, b"new")
    assert (path.read_bytes(), part.exists()) == (b"new", False)
    part.write_bytes(b"left")
    require_writable(path)
    with scratch_folder(path) as folder:
        pass
    folder.mkdir(parents=True)
    (folder / "left").touch()
    with scratch_folder(path) as folder:
        assert list(folder.iterdir()) == []
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"new", [path])


def test_a_link_in_the_place_of_the_part_is_not_followed(tmp_path):
    (other := tmp_path / "other").write_bytes(b"kept")
    (tmp_path / "out.incomplete").symlink_to(other)
    with pytest.raises(WoodstarError, match="Cannot write"):
        write_whole(tmp_path / "out", b"new")
    assert other.read_bytes() == b"kept"


def test_two_writers_take_turns(tmp_path, monkeypatch):
    path, waiting = tmp_path / "out", threading.Event()
    monkeypatch.setattr(whole_file, "note", lambda _: waiting.set())
    second = threading.Thread(target=write_whole, args=(path, b"second"))
    with writing_whole(path) as file, open(file.name, "rb") as first:  # noqa: PTH123
        file.write(b"the first")
        second.start()
        assert waiting.wait(60)
        kept = os.dup(first.fileno())
    second.join()
    assert (os.pread(kept, 99, 0), path.read_bytes(), list(tmp_path.iterdir())) == (b"the first", b"second", [path])
    os.close(kept)


@pytest.mark.parametrize("attempt", [require_writable, lambda path: write_whole(path, b"")])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/out", "the folder .*missing does not exist"),
        ("", "it is a folder"),
        ("pipe", ".* a pipe"),
    ],
)
def test_a_place_that_takes_no_file_is_refused(tmp_path, attempt, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(WoodstarError, match=f"Cannot write {tmp_path / name}: {cause}"):
        attempt(tmp_path / name)
    assert [file.is_fifo() for file in tmp_path.iterdir()] == [True]


def test_an_input_is_never_the_output(tmp_path):
    (text := tmp_path / "text").touch()
    (tmp_path / "link").symlink_to(text)
    with pytest.raises(WoodstarError, match="is also an input"):
        require_writable(tmp_path / "link", inputs=[tmp_path / "missing", text])
