"""CPU topology and container limits, on mock /proc and /sys trees."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from woodstar.errors import WoodstarError
from woodstar.runtime import topology
from woodstar.runtime.cgroups import cpu_quota, memory_left
from woodstar.store.space import available_memory

V2 = {
    "proc/self/cgroup": "0::/pod/app",
    "proc/self/mountinfo": "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
}
# Docker without a cgroup namespace: the container's own group is what is mounted.
V1 = {
    "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc/job\n0::/",
    "proc/self/mountinfo": "31 24 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
    "32 24 0:28 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
}
# Two nodes of four cores; CPU n and CPU n + 8 share a core.
SIBLINGS = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)}
NODES = {
    "sys/devices/system/node/node0/cpulist": "0-3,8-11",
    "sys/devices/system/node/node1/cpulist": "4-7,12-15",
    "sys/devices/system/node/node2/cpulist": "",  # memory with no CPUs
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(files, allowed=range(16)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return tmp_path

    return make


def v1_quota(quota):
    folder = "sys/fs/cgroup/cpu,cpuacct"
    return V1 | {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "50000"}


@pytest.mark.parametrize(
    ("files", "threads", "reason"),
    [
        ({}, 16, "0-15"),
        (SIBLINGS, 8, "physical core"),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "250000 100000"}, 2, "quota is 2.5"),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "20000 100000"}, 1, "quota is 0.2"),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000"}, 16, "physical core"),
        (
            V2 | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000", "sys/fs/cgroup/pod/cpu.max": "300000 100000"},
            3,
            "quota",
        ),
        (V2 | {"sys/fs/cgroup/pod/app/cpu.max": "600000 100000", "sys/fs/cgroup/cpu.max": "400000 100000"}, 4, "quota"),
        (V2 | {"sys/fs/cgroup/pod/other/cpu.max": "100000 100000"}, 16, "physical core"),
        (V2 | SIBLINGS | {"sys/fs/cgroup/cpu.max": "1200000 100000"}, 8, "physical core"),
        (v1_quota("150000"), 3, "quota is 3"),
        (v1_quota("-1"), 16, "physical core"),
    ],
)
def test_default_threads(machine, files, threads, reason):
    found = topology.default_threads(root=machine(files))
    assert found[0] == threads
    assert reason in found[1]


def test_only_allowed_cores_count(machine):
    root = machine(SIBLINGS, allowed={0, 8, 1, 10})
    assert topology.default_threads(root=root)[0] == 3
    assert topology.default_threads((0, 8), root=root)[0] == 1


def test_this_machine():
    assert 1 <= topology.default_threads()[0] <= len(os.sched_getaffinity(0))
    assert set(topology.choose_cpus(1)) <= os.sched_getaffinity(0)
    assert 0 < available_memory() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("affinity", "cpus"),
    [
        ("0,2-3", (0, 2, 3)),
        ("0x5", (0, 2)),
        ("0XF0", (4, 5, 6, 7)),
        ("5", (5,)),
        (" 3, 1 - 2,2", (1, 2, 3)),
        ([9, 1], (1, 9)),
    ],
)
def test_affinity(machine, affinity, cpus):
    machine({})
    assert topology.parse_affinity(affinity) == cpus


@pytest.mark.parametrize("affinity", ["", "0x0", "0x", "3-1", "1,", "-1", "a", "0-999999999", "1.5", "٣", [], [0.5], 3])
def test_malformed_affinity(affinity):
    with pytest.raises(WoodstarError, match="Give a list such as"):
        topology.parse_affinity(affinity)


def test_affinity_beyond_the_mask(machine):
    machine({}, allowed={0, 1, 4})
    with pytest.raises(WoodstarError, match=r"includes CPU 2-3, but this process may use only 0-1,4"):
        topology.parse_affinity("1-4")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 70), min_size=1))
def test_lists_and_masks_round_trip(cpus):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda pid: set(range(71)))
        assert set(topology.parse_affinity(topology.show_cpus(cpus))) == cpus
        assert set(topology.parse_affinity(hex(sum(1 << cpu for cpu in cpus)))) == cpus


def running_on(cpu):
    return {"proc/thread-self/stat": f"77 (a (b) c) R {'0 ' * 35}{cpu} 0 0"}


@pytest.mark.parametrize(
    ("files", "allowed", "threads", "cpus"),
    [
        (NODES, range(16), 4, (0, 1, 2, 3, 8, 9, 10, 11)),
        (NODES | running_on(13), range(16), 4, (4, 5, 6, 7, 12, 13, 14, 15)),
        (NODES, range(16), 5, ()),  # a node has eight CPUs, but four cores
        (NODES | running_on(3), range(3, 7), 2, (4, 5, 6)),
        (NODES, range(4), 2, ()),  # already on one node
        ({"sys/devices/system/node/node0/cpulist": "0-15"}, range(16), 2, ()),
        ({}, range(16), 2, ()),
    ],
)
def test_threads_stay_on_one_node_when_they_fit(machine, files, allowed, threads, cpus):
    assert topology.choose_cpus(threads, root=machine(SIBLINGS | files, allowed)) == cpus


def test_an_affinity_wins_over_nodes(machine):
    assert topology.choose_cpus(2, [5, 0], root=machine(SIBLINGS | NODES)) == (0, 5)


def test_memory_within_v2_limits(machine):
    root = machine(
        V2
        | {
            "proc/meminfo": "MemTotal: 64000 kB\nMemAvailable: 50000 kB\nHugePages_Total: 0",
            "sys/fs/cgroup/pod/app/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": "4000000",
            "sys/fs/cgroup/pod/memory.current": "3000000",
            "sys/fs/cgroup/pod/memory.stat": "anon 1000000\nactive_file 500000\ninactive_file 1000000",
        }
    )
    assert available_memory(root=root) == 2_500_000
    assert cpu_quota(root) is None


def test_memory_within_v1_limits(machine):
    folder = "sys/fs/cgroup/memory"
    root = machine(
        V1
        | {
            "proc/meminfo": "MemAvailable: 100 kB",
            f"{folder}/memory.limit_in_bytes": "9223372036854771712",
            f"{folder}/job/memory.limit_in_bytes": "900000",
            f"{folder}/job/memory.usage_in_bytes": "700000",
            f"{folder}/job/memory.stat": "inactive_file 1\ntotal_inactive_file 50000",
        }
    )
    assert memory_left(root) == 250_000
    assert available_memory(root=root) == 102_400
