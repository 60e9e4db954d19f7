import os

import pytest

from hasten.hardware.cpu import find_cpu
from hasten.hardware.memory import free_memory

GROUPS = "sys/fs/cgroup"
MEMINFO = {"proc/meminfo": "MemAvailable:  8000 kB\nSwapFree:  0 kB\n"}
# The files of a machine with 16 cores, then the threads and the bytes that a process may use.
MACHINES = {
    "no limits": ({"proc/self/cgroup": "0::/\n", f"{GROUPS}/cpu.max": "max 100000"}, 16, 8192000),
    "version 2, limited above": (
        {
            "proc/self/cgroup": "0::/jobs/mine\n",
            f"{GROUPS}/jobs/cpu.max": "300000 100000\n",
            f"{GROUPS}/jobs/memory.max": "5000\n",
            f"{GROUPS}/jobs/mine/cpu.max": "800000 100000\n",
            f"{GROUPS}/jobs/mine/memory.max": "max\n",
        },
        3,
        5000,
    ),
    "version 1, in a container": (
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n",
            f"{GROUPS}/cpu,cpuacct/cpu.cfs_quota_us": "20000\n",
            f"{GROUPS}/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            f"{GROUPS}/memory/memory.limit_in_bytes": "7000\n",
        },
        1,
        7000,
    ),
    "nonsense": ({"proc/self/cgroup": "?\n0::/\n", f"{GROUPS}/cpu.max": "5 0"}, 16, 8192000),
}


@pytest.mark.parametrize("name", MACHINES)
def test_control_groups_limit_threads_and_memory(name, folder, monkeypatch):
    files, threads, memory = MACHINES[name]
    for path, text in (MEMINFO | files).items():
        folder.write(path, text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert (find_cpu(folder.path).threads, free_memory(folder.path)) == (threads, memory)
