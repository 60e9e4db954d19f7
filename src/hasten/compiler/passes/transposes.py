"""Lets a matrix product write its result in the order that its reader wants."""

import dataclasses

from hasten.compiler.builder import Builder, rewrite
from hasten.compiler.graph import Axis, Contraction, Graph, Node, View, users_of


def fold_transposes(graph: Graph) -> Graph:
    users = users_of(graph.nodes)

    def fold(builder: Builder, node: Node, inputs: list[Node]) -> Node | None:
        if not isinstance(node.op, View) or not isinstance(op := inputs[0].op, Contraction):
            return None
        if len(users[node.inputs[0]]) > 1 or node.inputs[0] in graph.outputs:
            return None
        plain = [Axis.of(axis) for axis, extent in enumerate(node.shape) if extent > 1]
        if len(node.inputs) > 1 or set(plain) != set(node.op.axes) or node.size != inputs[0].size:
            return None
        order = [node.op.axes.index(axis) for axis in plain]
        out = "".join(op.out[axis] for axis in order)
        if out[-1] in op.left and out[-1] in op.right:
            return None  # Kernels run their vectors along an axis of one operand.
        shape = [inputs[0].shape[axis] for axis in order]
        product = builder.add(dataclasses.replace(op, out=out), inputs[0].inputs, shape, node.dtype)
        return builder.reshape(product, node.shape)

    return rewrite(graph, fold)
