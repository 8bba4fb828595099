"""The allocator writes its profile from C as the program ends, so only a limit on the size of files can stop it."""

import json
import resource
import signal
import subprocess

import pytest

from woodstar.cli.malloc import library_path


@pytest.mark.parametrize("size", [0, 100])
@pytest.mark.parametrize("kills", [True, False], ids=["killed", "full"])
def test_a_profile_is_whole_or_absent(tmp_path, kills, size):
    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kills else signal.SIG_IGN)

    def run(before=None):
        environment = {"LD_PRELOAD": str(library_path("profile")), "WOODSTAR_MALLOC_PROFILE": str(tmp_path)}
        return subprocess.run(["true"], env=environment, preexec_fn=before, capture_output=True, text=True)

    done = run(limit)
    assert list(tmp_path.glob("*.json")) == []
    if kills:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert (done.returncode, list(tmp_path.iterdir())) == (0, [])
        assert f"can't write {tmp_path}/woodstar-malloc-" in done.stderr and "File too large" in done.stderr
    assert run().returncode == 0
    assert [json.loads(file.read_text())["version"] for file in tmp_path.glob("*.json")] == [1]
