"""One axis of a convolution, cut into tiles, and the transforms of a tile.

A strided or a transposed convolution is several plain ones, its phases, with every so many of the
taps each. A tile's points are those of all its phases.
"""

import functools
from dataclasses import dataclass
from fractions import Fraction

from hasten.compiler.graph import Slide
from hasten.engines.cpu.kernels.winograd.transforms import POINTS, Matrix, Transforms, transforms


@dataclass(frozen=True)
class Line:
    """Each phase of a tile has `outputs` results, and the whole axis has `size`."""

    slide: Slide
    taps: int
    size: int
    outputs: int

    @staticmethod
    def all_for(slide: Slide, taps: int, size: int, largest_patch: int) -> list["Line"]:
        period = slide.stride * slide.input_dilation
        if (
            slide.dilation > 1
            or period not in (slide.stride, slide.input_dilation)
            or taps < period
        ):
            return []
        lines = [
            Line(slide, taps, size, n) for n in range(1, largest_patch if taps > period else 2)
        ]
        sizes = {n for n in POINTS if n <= largest_patch}
        return [
            line
            for line in lines
            if all(len(pixels) in sizes or len(taps) == 1 for pixels, taps, _ in line.phases)
        ]

    @property
    def tile(self) -> int:
        return self.outputs * self.slide.input_dilation

    @property
    def step(self) -> int:
        """From one tile's first pixel of the image to the next one's."""
        return self.outputs * self.slide.stride

    @property
    def count(self) -> int:
        return -(-self.size // self.tile)

    @functools.cached_property
    def phases(self) -> list[tuple[range, range, range]]:
        """The pixels of the image, the taps and the results of each, in the first tile."""
        stride, before, spread = self.slide.stride, self.slide.before, self.slide.input_dilation
        phases = []
        for first_tap in range(stride * spread):
            taps = range(first_tap, self.taps, stride * spread)
            results = range((before - first_tap) % spread, self.tile, spread)
            first = (results[0] + first_tap - before) // spread
            pixels = range(first, first + (self.outputs + len(taps) - 1) * stride, stride)
            phases.append((pixels, taps, results))
        return phases

    @property
    def pixels(self) -> range:
        """Those of the image that the first tile reads."""
        read = [pixel for pixels, _, _ in self.phases for pixel in pixels]
        return range(min(read), max(read) + 1)

    @property
    def points(self) -> int:
        return sum(len(pixels) for pixels, _, _ in self.phases)

    @functools.cached_property
    def transforms(self) -> Transforms:
        image, weights, result = [], [], []
        for pixels, taps, results in self.phases:
            own = transforms(len(pixels), len(taps))
            image += _widened(own.image, pixels, self.pixels)
            weights += _widened(own.filter, taps, range(self.taps))
            result += _widened(own.result, results, range(self.tile))
        return Transforms(image, weights, result)


def _widened(matrix: Matrix, columns: range, whole: range) -> list[list[Fraction]]:
    zero = Fraction(0)
    return [[row[columns.index(n)] if n in columns else zero for n in whole] for row in matrix]
