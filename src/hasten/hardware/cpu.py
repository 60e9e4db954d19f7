"""The processor and the memory that this process may use."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from hasten.hardware import cgroups

_USUAL_L2_BYTES = 2**20


@dataclass(frozen=True)
class Cpu:
    name: str
    threads: int
    l2_bytes: int


def find_cpu(root: Path = cgroups.ROOT) -> Cpu:
    name = _find(root / "proc/cpuinfo", r"model name\s*:\s*(.+)")
    l2 = _find(root / "sys/devices/system/cpu/cpu0/cache/index2/size", r"(\d+)K")
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (limit := cgroups.cpu_limit(root)) is not None:
        threads = max(1, min(threads, int(limit + 0.5)))
    name = " ".join((name or platform.processor() or platform.machine()).split())
    return Cpu(name, threads, int(l2) * 1024 if l2 else _USUAL_L2_BYTES)


def usable_memory(root: Path = cgroups.ROOT) -> int | None:
    """The most bytes that this process could hold, counting those that it holds now."""
    fields = [("meminfo", "MemAvailable"), ("meminfo", "SwapFree"), ("self/status", "RssAnon")]
    sizes = [_find(root / "proc" / file, rf"{field}:\s*(\d+) kB") for file, field in fields]
    free = 1024 * sum(int(size or 0) for size in sizes) if sizes[0] else None
    return min(filter(None, (free, cgroups.memory_limit(root))), default=None)


def _find(path: Path, pattern: str) -> str | None:
    try:
        match = re.search(pattern, path.read_text(errors="replace"))
    except OSError:
        return None
    return match[1] if match else None
