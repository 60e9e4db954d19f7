"""The kernel for a group of elementwise work."""

import math
from collections.abc import Sequence

from hasten.compiler.graph import Map, Node
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.emit.spans import Blocks
from hasten.engines.emit.addressing import Survey, best_sweep, runs_of
from hasten.engines.emit.evaluator import Evaluator

# A run that costs no more than this is written out, which keeps a bias or a scale in registers.
MOST_UNROLLED = 64


def elementwise(kernel: Kernel, values: Sequence[Node], into: Node | None = None) -> Launch:
    """Compute nodes of one size. With `into`, the only one is written to that node's buffer."""
    size = values[0].size
    sweep = best_sweep(values, kernel.stored, size, kernel.lanes, lambda index: index)
    tasks = kernel.target.tasks_for(size * sweep.cost)
    blocks = Blocks.cut(size, sweep.length, -(-size // tasks), 4 * kernel.lanes)
    unrolled = blocks.width * sweep.cost <= MOST_UNROLLED
    with kernel.widened(_widening(kernel, values, blocks)):
        for place in blocks.at(kernel, kernel.task).vectors(unrolled):
            evaluator = Evaluator(kernel, place.mask)
            if into is None:
                evaluator.write(values, place.index)
            else:
                kernel.write(into, place.index, evaluator.at(values[0], place.index), place.mask)
    return kernel.launch("elementwise", blocks.count)


def _widening(kernel: Kernel, values: Sequence[Node], blocks: Blocks) -> int:
    """Each round of the random cipher waits for the one before, so four vectors go side by side."""
    survey = Survey(values, runs_of(blocks.extent, blocks.length), kernel.stored)
    is_random = any(node.op == Map("threefry") for node in survey.computed)
    return max(math.gcd(blocks.length, 4 * kernel.lanes) // kernel.lanes, 1) if is_random else 1
