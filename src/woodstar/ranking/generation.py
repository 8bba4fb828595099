"""Gets a plan its generated kernels: from the cache, or from LLVM in another process, while requests go on without."""

import hashlib
import json
import logging
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from woodstar.errors import WoodstarError
from woodstar.runtime import _native
from woodstar.runtime.assembler import TARGETS
from woodstar.store import Source, cache

if TYPE_CHECKING:
    from subprocess import Popen

logger = logging.getLogger("woodstar")


class Generation:
    """It takes no lock, so a fork can leave none held. At worst two threads compile, and the first to finish wins."""

    def __init__(self, program: _native.Program, sources: Sequence[str], model: Source) -> None:
        self._program, self._request = program, json.dumps(sources).encode()
        options = {"level": program.level, "sources": hashlib.sha256(self._request).hexdigest()}
        self._entry = cache.Entry("kernels", model, options)
        self._background: Popen[bytes] | None = None
        self._is_stopped = False
        self.is_pending = bool(sources) and program.level in TARGETS and not self._install_cached()

    def start(self) -> None:
        if self.is_pending:
            with suppress(RuntimeError):  # no thread is to be had
                threading.Thread(target=self._compile, args=(True,), name="woodstar-kernels", daemon=True).start()

    def finish(self) -> None:
        """Afresh, since a process can't get its priority back, and on a busy machine might never be done."""
        self.stop()
        if self.is_pending:
            self._compile(False)

    def stop(self) -> None:
        self._is_stopped = True
        if self._background:
            self._background.kill()

    def _install_cached(self) -> bool:
        if output := self._entry.read():
            self._install(output)
        return bool(output)

    def _install(self, output: bytes) -> None:
        offsets, code = output.split(b"\n", 1)
        try:
            self._program.install(code, json.loads(offsets))
        except WoodstarError as error:
            logger.info("%s", error)

    def _compile(self, in_background: bool) -> None:
        try:
            if find_spec("llvmlite") and (output := self._run_assembler(in_background)):
                self._install(output)
                with suppress(WoodstarError):
                    self._entry.save(output)
        except (OSError, ValueError) as error:
            logger.warning("The model goes on with precompiled kernels, since none could be generated: %s", error)
        if not (in_background and self._is_stopped):
            self.is_pending = False

    def _run_assembler(self, in_background: bool) -> bytes | None:
        """None if it was stopped."""
        from subprocess import PIPE, Popen

        command = [sys.executable or "", "-P", "-m", "woodstar.runtime.assembler", self._program.level]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
        with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment) as process:
            if in_background:
                self._background = process
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(process.pid, os.SCHED_IDLE, os.sched_param(0))
                if self._is_stopped:
                    process.kill()
            output, complaints = process.communicate(self._request)
        if in_background and self._is_stopped:
            return None
        last = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        if process.returncode:
            raise OSError(last or f"the compiler ended with the status {process.returncode}")
        if last:
            logger.warning("%s", last)
        return output
