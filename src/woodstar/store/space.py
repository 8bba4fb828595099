"""How much disk and memory there is room for."""

import os
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.runtime import cgroups
from woodstar.store.sizes import show_size


def free_disk(path: Path) -> int:
    """The bytes that can be written at a path, which need not exist yet."""
    path = path.absolute()
    status = os.statvfs(next(place for place in (path, *path.parents) if os.access(place, os.F_OK)))
    return status.f_bavail * status.f_frsize


def available_memory(*, root: Path = cgroups.ROOT) -> int:
    """The bytes that this process can take without swapping, and within its container's limit."""
    kilobytes = cgroups.read_counters(root / "proc/meminfo").get("MemAvailable")
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if kilobytes is None else kilobytes * 1024
    container = cgroups.memory_left(root)
    return machine if container is None else min(machine, container)


def require_disk(work: str, size: int, path: Path, advice: str) -> None:
    """Refuse `work`, a phrase such as "Downloading X", if it would fill the disk."""
    free = free_disk(path)
    if size > free:
        raise WoodstarError(f"{work} needs {show_size(size)} of disk, but {path} has {show_size(free)} free. {advice}")
