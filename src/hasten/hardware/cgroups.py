"""The limits that Linux control groups, version 1 or 2, put on this process."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from hasten.hardware.system_files import ROOT, text_of


def cpu_limit(root: Path = ROOT) -> float | None:
    """In cores."""
    limits = []
    for folder in _folders(root, "cpu"):
        quota = text_of(folder / "cpu.max").split() or [
            *text_of(folder / "cpu.cfs_quota_us").split(),
            *text_of(folder / "cpu.cfs_period_us").split(),
        ]
        if len(quota) == 2 and all(word.isdigit() and int(word) for word in quota):
            limits.append(int(quota[0]) / int(quota[1]))
    return min(limits, default=None)


def memory_limit(root: Path = ROOT) -> int | None:
    """In bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    words = [
        word
        for folder in _folders(root, "memory")
        for n in names
        for word in text_of(folder / n).split()
    ]
    return min((int(word) for word in words if word.isdigit()), default=None)


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it. In a container only the top one may exist."""
    for line in text_of(root / "proc/self/cgroup").splitlines():
        with contextlib.suppress(ValueError):
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                for mount in {controllers, controller if controllers else ""}:
                    yield from (root / "sys/fs/cgroup" / mount / p for p in (group, *group.parents))
