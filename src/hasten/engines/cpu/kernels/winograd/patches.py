"""Reads patches of an image and transforms them to `[point][tile][channel]`."""

from collections.abc import Sequence
from dataclasses import dataclass

from hasten.compiler.graph import Node, Shape, behind_reshapes
from hasten.engines.cpu.emit.kernel import Kernel, odd_lines
from hasten.engines.cpu.emit.spans import Span
from hasten.engines.cpu.kernels.winograd.ops import Tiling
from hasten.engines.cpu.kernels.winograd.transforms import Matrix, to_points
from hasten.engines.emit.function import Integer, Value
from hasten.engines.emit.index import Index, unravel
from hasten.engines.emit.writer import round_up


@dataclass(frozen=True)
class Planes:
    """Scratch memory that holds a matrix for each point."""

    kernel: Kernel
    start: Value
    row_stride: int
    point_stride: int

    @staticmethod
    def allocate(kernel: Kernel, points: int, rows: int, columns: int) -> "Planes":
        row_stride = round_up(columns, kernel.lanes)
        point_stride = odd_lines(rows * row_stride)
        return Planes(kernel, kernel.scratch(points * point_stride), row_stride, point_stride)

    def at(self, point: Integer, row: Integer, column: Integer = 0) -> Value:
        return self.kernel.offsets(
            self.start, point * self.point_stride, row * self.row_stride, column
        )

    def gather(self, points: int, row: Integer, column: Integer) -> list[Value]:
        """One vector from each plane."""
        return [self.kernel.load(self.at(p, row, column), self.kernel.lanes) for p in range(points)]


def store_term(kernel: Kernel, address: Value, value: Value, is_second: bool) -> None:
    """The first of a pair waits as a float, in the pair's place, for the second."""
    if is_second:
        value = kernel.paired(kernel.load(address, kernel.lanes), value)
    kernel.store(address, value)


def corner(tiling: Tiling, tile: Index) -> list[Index]:
    """The sample, row and column of a tile's first result."""
    sample, row, column = unravel(tile, tiling.grid)
    return [sample, row * tiling.tile[0], column * tiling.tile[1]]


class Patches:
    """Those of `channels` of an image whose first patch starts `before` its corner."""

    def __init__(
        self, tiling: Tiling, image: Node, before: Shape, matrices: Sequence[Matrix], channels: Span
    ) -> None:
        self.tiling, self.image, self.before = tiling, image, before
        self.matrices, self.channels = matrices, channels
        self.kernel = kernel = channels.kernel
        self.zeros = kernel.scratch(channels.most)
        for place in channels.vectors():
            kernel.store(
                kernel.offset(self.zeros, place.local), kernel.constant(0, "float", kernel.lanes)
            )

    def transform(self, tiles: Span, into: Planes, is_second: bool) -> None:
        kernel = self.kernel
        for tile in tiles.each():
            pixels = self._pixels(tile.index)
            for place in self.channels.vectors():
                grid = [
                    [
                        kernel.load(kernel.offset(pixel, place.local), kernel.lanes, place.mask)
                        for pixel in row
                    ]
                    for row in pixels
                ]
                for point, value in enumerate(to_points(self.matrices, grid)):
                    store_term(kernel, into.at(point, tile.local, place.local), value, is_second)

    def _pixels(self, tile: Index) -> list[list[Value]]:
        """The address of each pixel of a patch. Those outside the image point at zeros."""
        kernel = self.kernel
        _, height, width, depth = self.image.shape
        sample, top, left = corner(self.tiling, tile)
        top, left = top - self.before[0], left - self.before[1]
        image = kernel.offset(kernel.buffer(behind_reshapes(self.image)), self.channels.start)
        start = kernel.address(image, ((sample * height + top) * width + left) * depth)

        def pixel(row: int, column: int) -> Value:
            address = kernel.offset(start, (row * width + column) * depth)
            for index, extent in ((top + row, height), (left + column, width)):
                if index.low < 0 or index.high >= extent:
                    inside = kernel.compare("ult", kernel.number(index), extent)
                    address = kernel.select(inside, address, self.zeros)
            return address

        rows, columns = (range(len(matrix[0])) for matrix in self.matrices)
        return [[pixel(row, column) for column in columns] for row in rows]
