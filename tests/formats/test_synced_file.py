import errno
import os
import threading

import pytest

from woodstar.formats import synced_file
from woodstar.formats.synced_file import SyncedFile


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(synced_file, "SYNC_BYTES", 100)
    with SyncedFile(tmp_path / "file", "x+b") as file:
        yield file


def test_the_caller_itself_syncs_only_the_last_stretch(file, tmp_path, monkeypatch):
    threads = []
    monkeypatch.setattr(os, "fsync", lambda _: threads.append(threading.current_thread()))
    for byte in range(7):
        file.write(bytes([byte]) * 50)
    file.sync()
    assert [thread is threading.current_thread() for thread in threads] == [False, False, False, True]
    assert (tmp_path / "file").read_bytes() == bytes(sorted([*range(7)] * 50))


def test_a_failure_that_only_the_thread_saw_reaches_the_caller(file, monkeypatch):
    def fail_once(_):
        monkeypatch.undo()
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", fail_once)
    file.write(bytes(100))
    with pytest.raises(OSError, match="No space left"):
        file.sync()
