"""Winograd's operations in the graph, and the choice of where they pay."""

import itertools
import math
from dataclasses import dataclass

from hasten.compiler.builder import Builder
from hasten.compiler.graph import (
    FLOAT32,
    Constant,
    Convolution,
    Iota,
    Node,
    Product,
    Shape,
    View,
    behind_reshapes,
)
from hasten.engines.cpu.emit.spans import even_share
from hasten.engines.cpu.kernels.contraction.pairs import paired_cost
from hasten.engines.cpu.kernels.tile import Tile
from hasten.engines.cpu.kernels.winograd.transforms import POINTS, Transforms, transforms
from hasten.engines.cpu.target import Target
from hasten.engines.emit.writer import round_up

# What moving one float through a transform costs, in multiplications.
_TRANSFORM_COST = 10
_PAIRING_COST = 3
# Filters are too large for the caches that the other transforms work in.
_FILTER_COST = 50
# The channels and the filters whose gradient one task sums.
_GRADIENT_BLOCK = 96


@dataclass(frozen=True)
class Tiling:
    """A stride-one convolution in two dimensions, cut into tiles. `size` is its result's.

    With a `packing` of 2 its products are in bf16. Each term is then a pair: of two channels, or
    for a filter's gradient of two tiles, one from each half.
    """

    batch: int
    size: Shape
    taps: Shape
    before: Shape
    patch: Shape
    channels: int
    filters: int
    packing: int

    @property
    def tile(self) -> Shape:
        return tuple(patch - taps + 1 for patch, taps in zip(self.patch, self.taps, strict=True))

    @property
    def grid(self) -> Shape:
        return (self.batch, *(-(-n // tile) for n, tile in zip(self.size, self.tile, strict=True)))

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @property
    def reach(self) -> int:
        """How far into the image a patch reaches, in tiles of row-major order."""
        return -(-self.grid[2] * self.patch[0] // self.tile[0])

    @property
    def points(self) -> int:
        return math.prod(self.patch)

    @property
    def transforms(self) -> list[Transforms]:
        return list(map(transforms, self.patch, self.taps))

    def cost(self, lanes: int, of_filter: bool) -> float:
        if (self.tiles if of_filter else self.channels) % self.packing:
            return math.inf
        channels = round_up(self.channels, lanes * (1 if of_filter else self.packing))
        filters = round_up(self.filters, lanes)
        each = self.channels * filters / self.packing + _TRANSFORM_COST * (channels + filters)
        each += _PAIRING_COST * (self.packing - 1) * (channels + filters * of_filter)
        return self.points * (self.tiles * each + _FILTER_COST * self.channels * filters)


@dataclass(frozen=True)
class WinogradFilter(Product):
    """Transforms filters to `[panels, points, terms, filters of a panel]`."""

    tiling: Tiling

    @property
    def takes_epilogue(self) -> bool:
        return False


@dataclass(frozen=True)
class WinogradConvolution(Product):
    """Inputs: an image, and a `WinogradFilter`."""

    tiling: Tiling
    tile: Tile


@dataclass(frozen=True)
class WinogradGradient(Product):
    """A filter's gradient in parts, `[parts, *taps, channels, filters]`, for blocks of `block`."""

    tiling: Tiling
    block: tuple[int, int]

    @property
    def takes_epilogue(self) -> bool:
        return False


def winograd(
    target: Target, builder: Builder, op: Convolution, image: Node, other: Node, shape: Shape
) -> Node | None:
    """The convolution by Winograd's method, or None where the direct sum is quicker."""
    is_plain = all(s.stride == s.dilation == s.input_dilation == 1 for s in op.slides)
    if op.groups > 1 or len(op.slides) not in (1, 2) or not is_plain:
        return None
    result, weights = (other.shape, shape) if op.of_filter else (shape, other.shape)
    packings = (1, 2) if op.may_round and target.has_bf16 else (1,)
    flat = (1,) * (2 - len(op.slides))
    before = (0,) * len(flat) + tuple(slide.before for slide in op.slides)
    size, taps = flat + result[1:-1], flat + weights[:-2]
    patches = [[n for n in POINTS if n > count] if count > 1 else [1] for count in taps]
    tilings = [
        Tiling(result[0], size, taps, before, patch, weights[-2], weights[-1], packing)
        for patch in itertools.product(*patches)
        for packing in packings
        if packing == 1 or 5 not in patch  # Its points lose more to rounding than those of six.
    ]
    tiling = min(tilings, key=lambda each: each.cost(target.lanes, op.of_filter), default=None)
    pixels, window = math.prod(result[:-1]), math.prod(weights[:-1])
    direct: float = pixels * window * round_up(weights[-1], target.lanes)
    if 2 in packings:
        rows, terms = (window, pixels) if op.of_filter else (pixels, window)
        direct *= paired_cost(rows, weights[-1], terms)
    if tiling is None or tiling.cost(target.lanes, op.of_filter) > 0.8 * direct:
        return None

    image = _in_memory(builder, image, flat)
    if op.of_filter:
        return builder.reshape(
            _gradient(target, builder, tiling, image, _in_memory(builder, other, flat)), shape
        )
    tile = Tile.covering(target, tiling.tiles, tiling.filters)
    terms = tiling.channels // tiling.packing
    panels = (-(-tiling.filters // tile.width), tiling.points, terms, tile.width)
    filters = builder.add(WinogradFilter(tiling), (other,), panels, FLOAT32)
    return builder.add(WinogradConvolution(tiling, tile), (image, filters), shape, FLOAT32)


def _in_memory(builder: Builder, image: Node, flat: Shape) -> Node:
    if isinstance(behind_reshapes(image).op, View | Iota | Constant):
        image = builder.store(image)
    return builder.reshape(image, (image.shape[0], *flat, *image.shape[1:]))


def _gradient(
    target: Target, builder: Builder, tiling: Tiling, image: Node, gradient: Node
) -> Node:
    channels, filters = (
        even_share(count, _GRADIENT_BLOCK, target.lanes)
        for count in (tiling.channels, tiling.filters)
    )
    blocks = -(-tiling.channels // channels) * -(-tiling.filters // filters)
    wanted = 2 * target.threads if target.threads > 1 else 1
    parts = wanted // math.gcd(wanted, blocks) if blocks < 4 * wanted else 1
    shape = (
        max(1, min(parts, tiling.tiles // tiling.packing // 64)),
        *tiling.taps,
        tiling.channels,
        tiling.filters,
    )
    op = WinogradGradient(tiling, (channels, filters))
    return builder.reduce("add", builder.add(op, (image, gradient), shape, FLOAT32), [0])
