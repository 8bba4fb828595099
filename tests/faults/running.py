"""Runs `woodstar` in a process that meets a fault at a chosen point, with no privileges.

A step is a call that changes a watched folder or syncs a file in it. Most are seen through Python's audit events. Bytes
that C or a buffer writes are not steps, so RLIMIT_FSIZE stops those: at a chosen size, or once the disk is full.
"""

import errno
import io
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import dataclass
from importlib import import_module

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.faults.preloaded"])

_TAKING_SPACE = {"open", "os.mkdir", "os.rename", "os.symlink", "pwrite", "fsync", "posix_fallocate"}
_STEPS = {*_TAKING_SPACE, "os.remove", "os.truncate", "os.utime"}


@dataclass(frozen=True)
class Fault:
    """It comes just before the step with this number, or else at a write that passes this size of file."""

    kills: bool
    step: int | None = None
    size: int | None = None


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str = ""
    err: str = ""
    steps: int = 0


def start(arguments, folder, *, environment, settings, fault=None):
    """In the folder, which is watched. `settings` replace constants, named `module:NAME`. Returns what waits for it."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    job = list(map(str, arguments)), str(folder), {**os.environ, **environment}, settings, fault, sender
    process = _CONTEXT.Process(target=_run, args=job, daemon=True)
    process.start()
    sender.close()

    def wait():
        try:
            assert receiver.poll(600), "it hangs"
            return receiver.recv()
        except EOFError:
            process.join()
            return Outcome(process.exitcode)
        finally:
            process.kill()
            receiver.close()

    return wait


def _run(arguments, folder, environment, settings, fault, sender):
    from woodstar.cli import main

    os.chdir(folder)
    os.environ.update(environment, PYTHONDONTWRITEBYTECODE="1")
    sys.dont_write_bytecode, sys.argv = True, ["woodstar", *arguments]
    for place, value in settings.items():
        module, name = place.split(":")
        assert hasattr(import_module(module), name), place
        setattr(import_module(module), name, value)
    out, err = sys.stdout, sys.stderr = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "oe"]
    disk = _Disk(folder, fault)
    try:
        main()
    except SystemExit as end:
        sender.send(Outcome(end.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode(), disk.steps))


class _Disk:
    def __init__(self, folder, fault):
        self._folder, self._fault, self.steps = folder, fault, 0
        for name in "pwrite", "fsync", "posix_fallocate":
            setattr(os, name, _audited(getattr(os, name)))
        sys.addaudithook(self._see)
        if fault and fault.size is not None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (fault.size, fault.size))
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fault.kills else signal.SIG_IGN)

    def _see(self, event, arguments):
        if event not in _STEPS or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        place = arguments[event == "os.symlink"]
        path = os.path.realpath(f"/proc/self/fd/{place}" if isinstance(place, int) else os.fsdecode(place))
        if not path.startswith(f"{self._folder}/") or (event == "os.mkdir" and os.path.lexists(path)):
            return
        self.steps += 1
        if self._fault is None or self._fault.step is None or self.steps <= self._fault.step:
            return
        if self._fault.kills:
            os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        if event in _TAKING_SPACE and not (event == "open" and os.path.lexists(path)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)


def _audited(function):
    def call(descriptor, *rest):
        sys.audit(function.__name__, descriptor)
        return function(descriptor, *rest)

    return call
