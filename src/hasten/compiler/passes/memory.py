"""Packs temporaries into one arena."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)

ALIGNMENT = 64


@dataclass(frozen=True)
class Lifetime:
    """A buffer of `size` bytes, in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(buffers: Mapping[Name, Lifetime]) -> tuple[dict[Name, int], int]:
    """Each buffer's offset, and the arena's size. Largest first, each at the lowest free place."""
    offsets: dict[Name, int] = {}
    placed: list[tuple[int, int, Lifetime]] = []
    for name, life in sorted(buffers.items(), key=lambda item: -item[1].size):
        size = -(-life.size // ALIGNMENT) * ALIGNMENT
        taken = [
            (a, b)
            for a, b, other in placed
            if other.first <= life.last and life.first <= other.last
        ]
        offset = 0
        for start, end in sorted(taken):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[name] = offset
        placed.append((offset, offset + size, life))
    return offsets, max((end for _, end, _ in placed), default=0)
