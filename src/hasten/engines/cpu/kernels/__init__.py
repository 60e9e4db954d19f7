"""One template for each kind of group."""

import functools
from dataclasses import dataclass

from hasten.compiler.graph import Contraction, Graph, Scatter
from hasten.compiler.passes.convolutions import expand_convolutions
from hasten.compiler.passes.fusion import Group
from hasten.compiler.passes.long_reductions import split_long_reductions
from hasten.compiler.passes.transposes import fold_transposes
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.kernels.contraction.kernel import contraction
from hasten.engines.cpu.kernels.contraction.long_sums import split_long_sums
from hasten.engines.cpu.kernels.contraction.pairs import pair_terms
from hasten.engines.cpu.kernels.elementwise import elementwise
from hasten.engines.cpu.kernels.reduction import reduction
from hasten.engines.cpu.kernels.scatter import scatter
from hasten.engines.cpu.kernels.winograd import convolution, gradient, ops
from hasten.engines.cpu.target import Target


@dataclass(frozen=True)
class Kernels:
    target: Target

    def prepared(self, graph: Graph) -> Graph:
        graph = expand_convolutions(graph, functools.partial(ops.winograd, self.target))
        graph = pair_terms(fold_transposes(graph), self.target)
        return split_long_reductions(split_long_sums(graph, self.target))

    def launches_for(self, group: Group) -> list[Launch]:
        first = group.members[0]
        kernel = Kernel(self.target, group.reads)
        match first.op:
            case Contraction():
                return [contraction(kernel, group)]
            case ops.WinogradFilter():
                return [convolution.transform_filters(kernel, first)]
            case ops.WinogradConvolution():
                return [convolution.convolve(kernel, group)]
            case ops.WinogradGradient():
                return [gradient.filter_gradient(kernel, first)]
            case Scatter():
                copy = elementwise(Kernel(self.target, group.reads), first.inputs[:1], into=first)
                return [copy, scatter(kernel, first)]
        return [reduction(kernel, group) if group.reductions else elementwise(kernel, group.stored)]
