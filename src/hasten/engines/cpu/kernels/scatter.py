"""The kernel that puts a scatter's updates into a copy of its operand."""

from hasten.compiler.graph import Node, Scatter
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.emit.spans import Blocks
from hasten.engines.emit import addressing
from hasten.engines.emit.arithmetic import apply
from hasten.engines.emit.evaluator import Evaluator
from hasten.engines.emit.index import anywhere


def scatter(kernel: Kernel, node: Node) -> Launch:
    """One task does it all, so updates of one place land in order."""
    assert isinstance(node.op, Scatter)
    updates = node.inputs[1]
    length = _run_length(kernel, node)
    for place in (
        Blocks(updates.size, length, updates.size // length, length).at(kernel, 0).vectors()
    ):
        evaluator = Evaluator(kernel, place.mask)
        target = addressing.through_axes(node, place.index, evaluator.shifts(node, place.index))
        value = evaluator.at(updates, place.index)
        with kernel.only_if(evaluator.hits(target)):
            if node.op.name is not None:
                old = kernel.read(node, target.index, place.mask, changes=True)
                value = apply(node.op.name, (old, value), node.dtype, node.dtype)
            kernel.write(node, target.index, value, place.mask)
    return kernel.launch("scatter", 1)


def _run_length(kernel: Kernel, node: Node) -> int:
    """The last axis of the updates if it lands in one piece, and otherwise one element."""
    _, updates, *shifts = node.inputs
    length = updates.shape[-1] if updates.shape else 1
    index = addressing.runs_of(updates.size, length)
    moves = []
    for number, shift in enumerate(shifts):
        possible = addressing.shift_range(node, number)
        varies = addressing.Survey([shift], index, kernel.stored).varies
        moves.append(anywhere(len(possible), f"shift {number}", varies) + possible.start)
    target = addressing.through_axes(node, index, moves)
    is_whole = target.index.stride == 1 and not any(miss.varies for miss in target.misses)
    return length if is_whole else 1
