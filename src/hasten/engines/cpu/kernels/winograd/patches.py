"""Reads patches of an image and transforms them to `[point][tile][channel]`."""

from collections.abc import Callable, Sequence

from hasten.compiler.graph import Node
from hasten.engines.cpu.emit.kernel import Kernel
from hasten.engines.cpu.emit.spans import Span
from hasten.engines.cpu.kernels.pixels import Pixels
from hasten.engines.cpu.kernels.planes import Planes
from hasten.engines.cpu.kernels.winograd.transforms import Matrix, to_points
from hasten.engines.emit.function import Value
from hasten.engines.emit.index import Index


def store_term(kernel: Kernel, address: Value, value: Value, is_second: bool) -> None:
    """The first of a pair waits as a float, in the pair's place, for the second."""
    if is_second:
        value = kernel.paired(kernel.load(address, kernel.lanes), value)
    kernel.store(address, value)


class Patches:
    """Those of `channels` of an image. `corner` says where a tile's patch starts."""

    def __init__(
        self,
        image: Node,
        corner: Callable[[Index], Sequence[Index]],
        matrices: Sequence[Matrix],
        channels: Span,
    ) -> None:
        self.corner, self.matrices = corner, matrices
        self.channels, self.pixels = channels, Pixels(image, channels)

    def transform(self, tiles: Span, into: Planes, is_second: bool) -> None:
        rows, columns = (range(len(matrix[0])) for matrix in self.matrices)
        for tile in tiles.each():
            start = self.corner(tile.index)
            for place in self.channels.vectors():
                grid = [[self.pixels.load(start, i, j, place) for j in columns] for i in rows]
                for point, value in enumerate(to_points(self.matrices, grid)):
                    address = into.at(point, tile.local, place.local)
                    store_term(tiles.kernel, address, value, is_second)
