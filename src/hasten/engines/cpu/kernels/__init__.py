"""One template for each kind of group."""

from hasten.compiler.graph import Contraction, Scatter
from hasten.compiler.passes.fusion import Group
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.kernels.contraction.kernel import contraction
from hasten.engines.cpu.kernels.elementwise import elementwise
from hasten.engines.cpu.kernels.reduction import reduction
from hasten.engines.cpu.kernels.scatter import scatter
from hasten.engines.cpu.kernels.winograd import convolution, gradient, ops
from hasten.engines.cpu.target import Target


def launches_for(group: Group, target: Target) -> list[Launch]:
    first = group.members[0]
    kernel = Kernel(target, group.reads)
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
            copy = elementwise(Kernel(target, group.reads), first.inputs[:1], into=first)
            return [copy, scatter(kernel, first)]
    return [reduction(kernel, group) if group.reductions else elementwise(kernel, group.stored)]
