"""Finds the sums that a product's kernel can add up while it stores its result.

They are a batch normalization's statistics, their gradients, and the gradient of a bias.
"""

from hasten.compiler.builder import Builder, rewrite
from hasten.compiler.graph import ChannelSum, Graph, Node, Product, Reduce
from hasten.compiler.passes.fusion import schedule


def mark_channel_sums(graph: Graph) -> Graph:
    """Offer every such sum to the products, and withdraw those that none of them takes."""

    def offer(builder: Builder, node: Node, inputs: list[Node]) -> Node | None:
        op = node.op
        is_sum = isinstance(op, Reduce) and op.name == "add" and node.dtype.kind == "f"
        if isinstance(op, Reduce) and is_sum and op.axes == tuple(range(len(op.axes))):
            return builder.add(ChannelSum(op.name, op.axes), inputs, node.shape, node.dtype)
        return None

    def withdraw(builder: Builder, node: Node, inputs: list[Node]) -> Node | None:
        if isinstance(node.op, ChannelSum) and node not in taken:
            return builder.add(Reduce(node.op.name, node.op.axes), inputs, node.shape, node.dtype)
        return None

    graph = rewrite(graph, offer)
    groups = [
        each for each in schedule(graph, {}).groups if isinstance(each.members[0].op, Product)
    ]
    taken = {node for group in groups for node in group.members}
    return rewrite(graph, withdraw)
