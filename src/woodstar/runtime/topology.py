"""How many threads to run, and on which CPUs. `root` is where /proc and /sys are found."""

import operator
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import groupby, takewhile
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.runtime.cgroups import ROOT, cpu_quota, read_text

MAX_CPUS = 8192  # the most that Linux can be built for
MAX_THREADS = 512  # as WS_MAX_THREADS in native/runtime/pool.h

_MASK = re.compile(r"0[xX][0-9a-fA-F]+")
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def default_threads(cpus: Collection[int] | None = None, *, root: Path = ROOT) -> tuple[int, str]:
    """One thread for each physical core among `cpus` (by default, all that we may use), and the reason.

    A second thread on a core shares its vector units, and threads beyond the quota are paused while the rest spin.
    """
    cpus = cpus or os.sched_getaffinity(0)
    cores = _count_cores(cpus, root)
    quota = cpu_quota(root)
    if quota is not None and quota < cores:
        return max(1, int(quota)), f"the container's quota is {quota:g} CPUs"
    return cores, f"one for each physical core of CPUs {show_cpus(cpus)}"


def cpu_name(*, root: Path = ROOT) -> str:
    """Enough to tell one design of core from another, on x86 and on Arm."""
    wanted = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
    with suppress(OSError), (root / "proc/cpuinfo").open() as file:
        fields = (line.partition(":") for line in takewhile(str.strip, file))  # of the first CPU; the rest are slow
        return " ".join(value.strip() for key, _, value in fields if key.strip() in wanted)
    return ""


def parse_affinity(affinity: str | Iterable[int]) -> tuple[int, ...]:
    """The CPUs of a list such as `0,2-3`, a mask such as `0x5`, or some numbers. We must be allowed all of them."""
    try:
        cpus = _parse_cpus(affinity) if isinstance(affinity, str) else set(map(operator.index, affinity))
    except (TypeError, ValueError):
        cpus = set()
    if not cpus:
        raise WoodstarError(
            f"The affinity {affinity!r} names no CPUs. Give a list such as '0,2-3', or a mask such as '0x5'."
        )
    allowed = os.sched_getaffinity(0)
    if not cpus <= allowed:
        raise WoodstarError(
            f"The affinity includes CPU {show_cpus(cpus - allowed)}, "
            f"but this process may use only {show_cpus(allowed)}. Choose among those."
        )
    return tuple(sorted(cpus))


def choose_cpus(threads: int, affinity: Collection[int] | None = None, *, root: Path = ROOT) -> tuple[int, ...]:
    """The CPUs that a run's threads should stay on; none leaves them to the kernel.

    Without an affinity, that is one NUMA node if the threads fit in it, since another node's memory is slower.
    """
    if affinity:
        return tuple(sorted(affinity))
    allowed = os.sched_getaffinity(0)
    lists = (read_text(file) for file in (root / "sys/devices/system/node").glob("node*/cpulist"))
    nodes = [cpus for text in lists if text and (cpus := _parse_cpus(text) & allowed)]
    if len(nodes) < 2:
        return ()
    roomy = [cpus for cpus in nodes if _count_cores(cpus, root) >= threads]
    # Staying where the kernel started us spreads several processes over the nodes.
    here = _current_cpu(root)
    return tuple(sorted(min(roomy, key=lambda cpus: (here not in cpus, min(cpus)), default=())))


def show_cpus(cpus: Iterable[int]) -> str:
    """In the kernel's notation, such as `0,2-3`."""
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _parse_cpus(text: str) -> set[int]:
    if _MASK.fullmatch(text.strip()):
        mask = int(text, 16)
        return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
    cpus: set[int] = set()
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if match is None:
            raise ValueError(text)
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < MAX_CPUS:
            raise ValueError(text)
        cpus.update(range(first, last + 1))
    return cpus


def _count_cores(cpus: Iterable[int], root: Path) -> int:
    """The CPUs of one core list the same siblings. Where /sys is hidden, each CPU counts as a core."""
    folder = root / "sys/devices/system/cpu"
    return len({read_text(folder / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus})


def _current_cpu(root: Path) -> int | None:
    # `processor` is field 39 in proc_pid_stat(5). Field 2, the program's name, is in brackets and may hold spaces.
    from_third = read_text(root / "proc/thread-self/stat").rpartition(")")[2].split()
    return int(from_third[39 - 3]) if from_third else None
