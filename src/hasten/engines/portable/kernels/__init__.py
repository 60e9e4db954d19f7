"""One template for each kind of group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hasten.compiler.graph import Contraction, Graph, Scatter
from hasten.compiler.passes.convolutions import expand_convolutions
from hasten.compiler.passes.fusion import Group
from hasten.compiler.passes.long_reductions import split_long_reductions
from hasten.compiler.passes.transposes import fold_transposes
from hasten.engines.portable.kernel import Kernel, Launch
from hasten.engines.portable.kernels.contraction import contractions
from hasten.engines.portable.kernels.elementwise import elementwise, scatter
from hasten.engines.portable.kernels.operands import arrange_operands
from hasten.engines.portable.kernels.reduction import reduction
from hasten.engines.portable.target import Target


@dataclass(frozen=True)
class Kernels:
    """`pick` chooses among launches that give the same result, the likeliest to be best first."""

    target: Target
    pick: Callable[[Sequence[Launch]], Launch]

    def prepared(self, graph: Graph) -> Graph:
        graph = fold_transposes(expand_convolutions(graph, lambda *_: None))
        return split_long_reductions(arrange_operands(graph, self.target))

    def launches_for(self, group: Group) -> list[Launch]:
        first = group.members[0]
        kernel = Kernel(self.target, group.reads)
        if isinstance(first.op, Contraction):
            return [self.pick(contractions(self.target, group))]
        if isinstance(first.op, Scatter):
            copy = elementwise(Kernel(self.target, group.reads), first.inputs[:1], into=first)
            return [copy, scatter(kernel, first)]
        return [reduction(kernel, group) if group.reductions else elementwise(kernel, group.stored)]
