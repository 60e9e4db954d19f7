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
from hasten.engines.cpu.kernels.winograd.ops import Tiling, WinogradConvolution, WinogradFilter
from hasten.engines.cpu.kernels.winograd.patches import Patches, store_term
from hasten.engines.cpu.kernels.winograd.transforms import from_points, to_points
from hasten.engines.emit.evaluator import Evaluator
from hasten.engines.emit.function import Integer, Value
from hasten.engines.emit.index import Index, ravel, variable

# The tiles in a block: where the filters fit in the second-level cache, and where they do not.
_MOST_TILES = 24
_TILES_FOR_A_MEGABYTE = 48
_SHARE_OF_CACHE = 0.6


def transform_filters(kernel: Kernel, node: Node) -> Launch:
    assert isinstance(node.op, WinogradFilter)
    tiling = node.op.tiling
    groups, panels, points, terms, width = node.shape
    share = even_share(terms, terms * groups * panels // kernel.target.tasks_for(node.size))
    grid = (groups, panels, -(-terms // share))
    group, panel, piece = split_task(kernel, *grid)
    filters = Span.whole(kernel, tiling.filters).part(panel * width, width).within(group, groups)
    for term in Span.whole(kernel, terms).part(piece * share, share).each():
        row = (group * panels + panel) * points * terms + piece * share + term.local
        for half in range(tiling.packing):
            for place in filters.vectors():
                start = kernel.offsets(kernel.buffer(node), row * width, place.local)
                into = Planes(kernel, start, width, terms * width)
                _transform_filter(node, term.index + half * terms, place, into, half > 0)
    return kernel.launch("winograd_filter", math.prod(grid))


def _transform_filter(
    node: Node, channel: Index, filters: Place, into: Planes, is_second: bool
) -> None:
    assert isinstance(node.op, WinogradFilter)
    kernel, tiling = into.kernel, node.op.tiling

    def load(row: int, column: Integer) -> Value:
        position = [Index(row), variable(column, tiling.taps[1]), channel, filters.index]
        index = ravel(position, tiling.weights)
        return Evaluator(kernel, filters.mask).vector(node.inputs[0], index)

    def store(row: Integer, column: int, value: Value) -> None:
        store_term(kernel, into.in_grid(row, column, tiling.lines[1].points), value, is_second)

    to_points(kernel, [each.filter for each in tiling.transforms], load, store)


def convolve(kernel: Kernel, group: Group) -> list[Launch]:
    """A task transforms a block of tiles, and takes it through a share of the filters."""
    node = group.members[0]
    assert isinstance(node.op, WinogradConvolution)
    tiling, tile = node.op.tiling, node.op.tile
    image, weights = node.inputs
    block = _tiles_in_block(kernel, tiling, weights, tile.rows)
    blocks = -(-tiling.tiles // block)
    groups, all_panels, _, terms, _ = weights.shape
    share = tile.width * even_share(
        all_panels, all_panels * groups * blocks // kernel.target.threads
    )
    grid = (blocks, groups, -(-tiling.filters // share))
    block_number, own, share_number = split_task(kernel, *grid)
    tiles = Span.whole(kernel, tiling.tiles).part(block_number * block, block)
    filters = (
        Span.whole(kernel, tiling.filters).part(share_number * share, share).within(own, groups)
    )
    epilogue = Epilogue(group, variable(block_number, blocks), blocks, filters)

    patches = Planes.allocate(kernel, tiling.points, block, terms)
    products = Planes.allocate(kernel, tiling.points, block, tile.width)
    matrices = [each.image for each in tiling.transforms]
    for half in range(tiling.packing):
        channels = Span.whole(kernel, terms).within(half, tiling.packing).within(own, groups)
        Patches(image, tiling.in_image, matrices, channels).transform(tiles, patches, half > 0)
    strips, panels = -(-block // tile.rows), -(-filters.most // tile.width)
    ahead = Lookahead(kernel, tiling.tiles, block, panels * tiling.points * strips)
    for first_filter, panel in filters.parts(tile.width):
        for point in kernel.loop(tiling.points):
            before = own * all_panels * tile.width + share_number * share + first_filter
            start = (before * tiling.points + point * tile.width) * terms
            for first in kernel.loop(tiles.count, tile.rows):
                step = (first_filter // tile.width * tiling.points + point) * strips
                step += first // tile.rows
                ahead.fetch([behind_reshapes(image)], tiles.start + block + tiling.reach, step)
                ahead.fetch(group.streams, tiles.start + tiling.grid[2], step)
                sums = Sums(kernel, tile, is_paired=tiling.packing > 1)
                for channel in kernel.loop(terms):
                    left = patches.at(point, first, channel)
                    rows = [
                        kernel.offset(left, row * patches.row_stride) for row in range(tile.rows)
                    ]
                    sums.add(
                        rows, kernel.offsets(kernel.buffer(weights), start, channel * tile.width)
                    )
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
