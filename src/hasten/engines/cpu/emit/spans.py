"""Cuts axes into pieces for tasks, and writes the loops over a piece."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from hasten.engines.cpu.emit.kernel import Kernel
from hasten.engines.emit.function import Integer, Value
from hasten.engines.emit.index import Index, Run, variable
from hasten.engines.emit.writer import round_up


@dataclass(frozen=True)
class Place:
    """A position on an axis, and how far into its span. Lanes outside `mask` do not exist."""

    index: Index
    local: Integer
    mask: Value | None = None


@dataclass(frozen=True)
class Span:
    """`count` positions from `start`, on an axis of `extent`. There are `most` or fewer."""

    kernel: Kernel
    extent: int
    start: Integer
    count: Integer
    most: int

    @staticmethod
    def whole(kernel: Kernel, extent: int) -> Span:
        return Span(kernel, extent, 0, extent, extent)

    @staticmethod
    def share(kernel: Kernel, extent: int, number: Integer, count: int) -> Span:
        """One of `count` even shares of an axis. There must be no more of those than positions."""
        start = number * extent // count
        return Span(kernel, extent, start, (number + 1) * extent // count - start, extent)

    def part(self, local: Integer, size: int) -> Span:
        """Up to `size` positions from `local`, which is a multiple of `size`."""
        if size >= self.most:
            return self
        is_even = isinstance(self.count, int) and self.count % size == 0
        count = size if is_even else self.kernel.least(self.count - local, size)
        return Span(self.kernel, self.extent, self.start + local, count, size)

    def parts(self, size: int) -> Iterator[tuple[Integer, Span]]:
        for local in self.kernel.loop(self.count if size < self.most else 1, size):
            yield local, self.part(local, size)

    def each(self, unrolled: bool = False) -> Iterator[Place]:
        steps = range(self.most) if unrolled else self.kernel.loop(self.count)
        for local in steps:
            yield Place(variable(self.start + local, self.extent), local)

    def vectors(self, unrolled: bool = False) -> Iterator[Place]:
        kernel, lanes = self.kernel, self.kernel.lanes
        unrolled = unrolled or self.most <= lanes
        for local in range(0, self.most, lanes) if unrolled else kernel.loop(self.count, lanes):
            yield Place(Index.of(Run(self.extent, self.start + local)), local, self._mask(local))

    def _mask(self, local: Integer) -> Value | None:
        kernel, lanes = self.kernel, self.kernel.lanes
        if isinstance(self.count, int) and isinstance(local, int):
            wanted = [local + lane < self.count for lane in range(lanes)]
            return None if all(wanted) else kernel.vector(wanted, "i1")
        # A loop ends with the span, so where spans end with a whole vector it needs no mask.
        if isinstance(local, Value) and self.extent % lanes == self.most % lanes == 0:
            return None
        left = kernel.cast("trunc", kernel.integer(self.count - local), "i32")
        return kernel.compare("slt", kernel.vector(range(lanes)), left)


@dataclass(frozen=True)
class Block:
    """Some whole runs of an axis, or a part of one."""

    runs: Span
    columns: Span

    @property
    def kernel(self) -> Kernel:
        return self.runs.kernel

    @property
    def flat(self) -> Span:
        runs, columns = self.runs, self.columns
        start = runs.start * columns.extent + columns.start
        count, most = runs.count * columns.count, runs.most * columns.most
        return Span(runs.kernel, runs.extent * columns.extent, start, count, most)

    def each(self, unrolled: bool = False) -> Iterator[Place]:
        for run in self.runs.each():
            for column in self.columns.each(unrolled):
                yield self.join(run, column)

    def vectors(self, unrolled: bool = False) -> Iterator[Place]:
        for run in self.runs.each():
            for column in self.columns.vectors(unrolled):
                yield self.join(run, column)

    def at(self, local: Integer) -> Index:
        """The position `local` into a block of one run."""
        assert self.runs.most == 1
        column = variable(self.columns.start + local, self.columns.extent)
        return variable(self.runs.start, self.runs.extent) * self.columns.extent + column

    def join(self, run: Place, column: Place) -> Place:
        index = run.index * self.columns.extent + column.index
        return Place(index, run.local * self.columns.most + column.local, column.mask)


@dataclass(frozen=True)
class Blocks:
    """An axis in runs of `length`, cut into blocks of `runs` by `width`."""

    extent: int
    length: int
    runs: int
    width: int

    @staticmethod
    def cut(extent: int, length: int, most: int, unit: int) -> Blocks:
        """Even blocks of about `most` positions. Runs are cut at multiples of `unit`."""
        if length > most:
            return Blocks(extent, length, 1, min(length, even_share(length, most, unit)))
        return Blocks(extent, length, even_share(extent // length, most // length), length)

    @property
    def size(self) -> int:
        return self.runs * self.width

    @property
    def count(self) -> int:
        return -(-(self.extent // self.length) // self.runs) * -(-self.length // self.width)

    def at(self, kernel: Kernel, number: Integer) -> Block:
        pieces = -(-self.length // self.width)
        runs = Span.whole(kernel, self.extent // self.length)
        columns = Span.whole(kernel, self.length)
        return Block(
            runs.part(number // pieces * self.runs, self.runs),
            columns.part(number % pieces * self.width, self.width),
        )


def even_share(extent: int, most: int, unit: int = 1) -> int:
    """The size of equal pieces, as few as hold `most` each, rounded up to a multiple of `unit`."""
    pieces = -(-extent // max(most, 1))
    return round_up(-(-extent // pieces), unit)


def split_task(kernel: Kernel, *counts: int) -> list[Integer]:
    """The task's coordinates on a grid of `counts`."""
    rest, coordinates = kernel.task, list[Integer]()
    for count in reversed(counts):
        coordinates.append(rest % count if count > 1 else 0)
        rest //= count
    return coordinates[::-1]
