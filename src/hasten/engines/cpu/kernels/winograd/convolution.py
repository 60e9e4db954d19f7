"""The kernels of a convolution: of the forward pass, or of the input's gradient."""

import math

from hasten.compiler.graph import Node, behind_reshapes
from hasten.compiler.passes.fusion import Group
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.emit.spans import Place, Span, even_share, split_task
from hasten.engines.cpu.kernels.epilogue import Epilogue
from hasten.engines.cpu.kernels.lookahead import Lookahead
from hasten.engines.cpu.kernels.planes import Planes
from hasten.engines.cpu.kernels.tile import Sums
from hasten.engines.cpu.kernels.winograd.ops import Tiling, WinogradConvolution
from hasten.engines.cpu.kernels.winograd.patches import Patches
from hasten.engines.cpu.kernels.winograd.transforms import from_points
from hasten.engines.emit.index import variable

# The tiles in a block: where the filters fit in the second-level cache, and where they do not.
_MOST_TILES = 24
_TILES_FOR_A_MEGABYTE = 48
_SHARE_OF_CACHE = 0.6


def convolve(kernel: Kernel, group: Group) -> list[Launch]:
    """A task transforms a block of tiles, and takes it through a share of one group's filters."""
    node = group.members[0]
    assert isinstance(node.op, WinogradConvolution)
    tiling, tile, (image, weights) = node.op.tiling, node.op.tile, node.inputs
    groups, panels, points, terms, width = weights.shape
    block = _tiles_in_block(kernel, tiling, weights, tile.rows)
    blocks, strips = -(-tiling.tiles // block), -(-block // tile.rows)
    share = even_share(panels, panels * groups * blocks // kernel.target.threads)
    grid = (blocks, groups, -(-panels // share))
    block_number, own, share_number = split_task(kernel, *grid)
    tiles = Span.whole(kernel, tiling.tiles).part(block_number * block, block)
    filters = Span.whole(kernel, tiling.filters).part(share_number * share * width, share * width)
    filters = filters.within(own, groups)
    epilogue = Epilogue(group, variable(block_number, blocks), blocks, filters)

    patches = Planes.allocate(kernel, points, block, terms)
    matrices = [each.image for each in tiling.transforms]
    for half in range(tiling.packing):
        channels = Span.whole(kernel, terms).within(half, tiling.packing).within(own, groups)
        Patches(image, tiling.in_image, matrices, channels).transform(tiles, patches, half > 0)

    products = Planes.allocate(kernel, points, block, width)
    transformed = Planes(kernel, kernel.buffer(weights), width, terms * width)
    ahead = Lookahead(kernel, tiling.tiles, block, share * points * strips)
    for first_filter, panel in filters.parts(width):
        for point in kernel.loop(points):
            plane = first_filter // width * points + point
            right = transformed.at((own * panels + share_number * share) * points + plane, 0)
            for first in kernel.loop(tiles.count, tile.rows):
                step = plane * strips + first // tile.rows
                ahead.fetch([behind_reshapes(image)], tiles.start + block + tiling.reach, step)
                ahead.fetch(group.streams, tiles.start + tiling.grid[2], step)
                sums = Sums(kernel, tile, is_paired=tiling.packing > 1)
                sums.add_all(terms, patches.at(point, first), (patches.row_stride, 1), right, width)
                sums.store(products.at(point, first), products.row_stride)
        for place in tiles.each():
            _finish_tile(epilogue, tiling, products, place, panel)
    return epilogue.launches("winograd_convolution", math.prod(grid))


def _tiles_in_block(kernel: Kernel, tiling: Tiling, weights: Node, rows: int) -> int:
    """As many as stay in the cache beside the filters, or enough to be worth fetching them."""
    each = 4 * tiling.points * sum(weights.shape[-2:])
    room = kernel.target.l2_bytes * _SHARE_OF_CACHE - weights.nbytes
    most = min(max(room // each, 2 * rows), _MOST_TILES)
    if room <= 0:
        most = max(_TILES_FOR_A_MEGABYTE * min(kernel.target.l2_bytes / 2**20, 1), _MOST_TILES)
    return even_share(tiling.tiles, int(most), rows)


def _finish_tile(
    epilogue: Epilogue, tiling: Tiling, products: Planes, tile: Place, panel: Span
) -> None:
    kernel, (height, width) = panel.kernel, (line.tile for line in tiling.lines)
    results = Planes.allocate(kernel, height, width, panel.most)
    for first in kernel.loop(panel.count, kernel.lanes):
        _to_pixels(tiling, products.from_(tile.local, first), results.from_(0, first))

    shape = (tiling.batch, *(line.size for line in tiling.lines), panel.extent)
    epilogue.finish_tile(results, tiling.in_result(tile.index), (height, width), shape, panel)


def _to_pixels(tiling: Tiling, products: Planes, results: Planes) -> None:
    kernel, width = products.kernel, tiling.lines[1].points
    from_points(
        kernel,
        [each.result for each in tiling.transforms],
        lambda row, column: kernel.load(products.in_grid(row, column, width), kernel.lanes),
        lambda row, column, value: kernel.store(results.at(row, column), value),
    )
