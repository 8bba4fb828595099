"""The limits that a container puts on this process, from cgroups v1 and v2.

`root` is where /proc and /sys are found. A limit set on any ancestor of our group binds us too.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def read_text(path: Path) -> str:
    """A file of /proc or /sys, or "" where this kernel or sandbox has none."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def read_counters(path: Path) -> dict[str, int]:
    """A table with a name and a number on each line, such as /proc/meminfo."""
    rows = (line.split() for line in read_text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


def cpu_quota(root: Path = ROOT) -> float | None:
    """How many CPUs' worth of time we may use, or None for no limit."""
    quotas = []
    for group in _groups("cpu", root):
        quota, _, period = read_text(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = read_text(group / "cpu.cfs_quota_us"), read_text(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():  # no limit is "max" or "-1"
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_left(root: Path = ROOT) -> int | None:
    """The bytes that we may still take, or None for no limit. Cached files count as free: they give way."""
    left = []
    for group in _groups("memory", root):
        for limit_file, usage_file, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            limit = read_text(group / limit_file)
            if limit.isdigit():
                counters = read_counters(group / "memory.stat")
                cached = counters.get(f"{prefix}active_file", 0) + counters.get(f"{prefix}inactive_file", 0)
                left.append(max(0, int(limit) - int(read_text(group / usage_file) or 0) + cached))
    return min(left, default=None)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of our group and its visible ancestors, in every hierarchy that may hold the controller."""
    memberships = {}  # file system type -> our group's path
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)

    for line in read_text(root / "proc/self/mountinfo").split("\n"):
        # id parent device mounted-group mount-point options... - type source super-options
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2].split(",")
        if kind not in memberships or (kind == "cgroup" and controller not in options):
            continue
        mounted, mount_point = mount.split(" ")[3:5]
        # A container often mounts its own group, while /proc/self/cgroup still gives the path from the host's root.
        ours = memberships[kind]
        below = ours.relative_to(mounted) if ours.is_relative_to(mounted) else PurePosixPath()
        for group in (below, *below.parents):
            yield root / mount_point.lstrip("/") / group
