"""Checks, compiles and warms a version in a process of its own, before any worker loads it.

The compiler then takes neither the GIL nor memory from a worker, which finds the result in the cache. A version that
crashes takes only this process with it. Run as: python -m woodstar.serve.ranking.trial VERSION [OPS_FILE...]
"""

import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.formats.tensor_bundle import Bundle
from woodstar.ranking.ranker import RUN_BYTES, Ranker
from woodstar.ranking.recipe import Recipe
from woodstar.ranking.user_ops import read_ops
from woodstar.serve.ranking.folders import model_in
from woodstar.serve.ranking.noticeboard import Noticeboard
from woodstar.serve.ranking.warming import warm

MAX_TRIAL_SECONDS = 3600  # until it ends, no other version is tried
RETRY_SECONDS = 60  # for a version that failed, in case the cause was not in its files
_KEPT_VERDICTS = 1000
_NICENESS = 5


class Trials:
    """Whichever worker first needs a version tries it, and the others read the verdict."""

    def __init__(self, ops_files: Sequence[str]) -> None:
        self._ops_files = ops_files
        self._verdicts = Noticeboard()  # by fingerprint: the failure or None, and the time

    def require_passed(self, version: Path, fingerprint: str) -> None:
        key = hashlib.sha256(fingerprint.encode()).hexdigest()
        with self._verdicts.editing() as verdicts:
            failure, when = verdicts.pop(key, ("not tried", 0))
            if failure and time.time() - when >= RETRY_SECONDS:
                failure, when = self._try(version), time.time()
            verdicts[key] = failure, when
            for old in list(verdicts)[:-_KEPT_VERDICTS]:
                del verdicts[old]
        if failure:
            raise WoodstarError(failure)

    def _try(self, version: Path) -> str | None:
        command = [sys.executable, "-P", "-m", __name__, str(version), *self._ops_files]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=MAX_TRIAL_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return f"Loading {version} took over {MAX_TRIAL_SECONDS:,} seconds, the limit."
        if done.returncode == 0:
            return None
        cause = f"signal {-done.returncode}" if done.returncode < 0 else f"status {done.returncode}"
        return done.stdout.decode(errors="replace") or f"Loading {version} ended with {cause}."


def check(version: Path, ops_files: Sequence[str]) -> None:
    model = model_in(version)
    # A copy may have its full length long before it has its contents.
    if (model / "variables" / "variables.index").exists():
        Bundle(model / "variables" / "variables").verify()
    warm(Ranker(model, Recipe(read_ops(ops_files)), threads=1, run_bytes=RUN_BYTES), model)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(_NICENESS)
    try:
        check(Path(sys.argv[1]), sys.argv[2:])
    except (WoodstarError, OSError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="backslashreplace"))
        sys.exit(1)
