"""Builds the node for a `scan`."""

from collections.abc import Mapping
from typing import Any

from hasten.compiler.builder import Builder
from hasten.compiler.graph import (
    BOOL,
    Constant,
    DType,
    Foreign,
    Graph,
    Loop,
    Node,
    Result,
    Shape,
)
from hasten.compiler.rules import Unsupported

# An engine may list the work of every iteration, so that list has to stay of a sane length.
_MOST_WORK = 2_000_000


def build_loop(
    builder: Builder,
    body: Graph,
    inputs: list[Node],
    types: list[tuple[Shape, DType]],
    parameters: Mapping[str, Any],
) -> list[Node]:
    for node in body.nodes:
        if isinstance(node.op, Foreign):
            raise Unsupported(f"holds a step where {node.op.reason}")
    length = int(parameters["length"])
    if length * _work(body) > _MOST_WORK:
        raise Unsupported(f"has no kernel for {length} iterations")

    # Tables become inputs, and each output gets a buffer of its own.
    tables = [node for node in body.nodes if isinstance(node.op, Constant) and node.shape]
    inner = Builder()
    new = {node: inner.input(node.shape, node.dtype) for node in (*tables, *body.inputs)}
    for node in body.nodes:
        if node not in new:
            new[node] = inner.add(node.op, [new[i] for i in node.inputs], node.shape, node.dtype)
    outputs = [inner.store(new[node], tag) for tag, node in enumerate(body.outputs, start=1)]

    fixed = len(tables) + parameters["num_consts"]
    op = Loop(inner.finish(outputs), length, parameters["reverse"], fixed, parameters["num_carry"])
    outer_tables = [builder.add(node.op, (), node.shape, node.dtype) for node in tables]
    loop = builder.add(op, [*outer_tables, *inputs], (), BOOL)
    return [builder.add(Result(number), (loop,), *kind) for number, kind in enumerate(types)]


def _work(graph: Graph) -> int:
    loops = [node.op for node in graph.nodes if isinstance(node.op, Loop)]
    return len(graph.nodes) + sum(loop.length * _work(loop.body) for loop in loops)
