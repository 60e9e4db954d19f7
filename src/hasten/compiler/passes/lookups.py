"""Multiplies an embedding's table, in place of its rows, where there are far more tokens than rows.

`table[tokens] @ weights` is `(table @ weights)[tokens]`. For the two gradients, the result's
gradient is first summed over the tokens of each row.
"""

from dataclasses import dataclass

import numpy as np

from hasten.compiler.builder import Builder, rewrite, uniform_value
from hasten.compiler.einsum import einsum
from hasten.compiler.graph import (
    Axis,
    Contraction,
    Gather,
    Graph,
    Map,
    Node,
    Scatter,
    View,
    axis_origins,
)

_FEWEST_TOKENS_A_ROW = 4
# Moving a row of the result costs about as much as this many terms of it.
_FEWEST_TERMS = 32


@dataclass(frozen=True)
class _Lookup:
    """`table[rows]`, with NaN where `exists` is false."""

    table: Node
    rows: Node
    exists: Node | None = None


def multiply_tables(graph: Graph) -> Graph:
    def replace(builder: Builder, node: Node, inputs: list[Node]) -> Node | None:
        if isinstance(op := node.op, Scatter):
            return _table_gradient(builder, op, inputs) if op.name == "add" else None
        if isinstance(op, Contraction):
            swapped = Contraction(op.right, op.left, op.out, may_round=op.may_round)
            return _product(builder, op, *inputs) or _product(builder, swapped, *inputs[::-1])
        return None

    has_lookups = any(isinstance(node.op, Gather) for node in graph.nodes)
    return rewrite(graph, replace) if has_lookups else graph


def _product(builder: Builder, op: Contraction, embedded: Node, other: Node) -> Node | None:
    if (lookup := _lookup(builder, embedded)) is None:
        return None
    tokens, width = op.left[:-1], op.left[-1]
    column = op.right.replace(width, "")[-1:]
    if op.out == tokens + column and sorted(op.right) == sorted(width + column):
        table = einsum(
            builder, lookup.table, other, f"_{width},{op.right}->_{column}", op.may_round
        )
        shape = (*lookup.rows.shape, table.shape[1])
        shifts = _along_rows(builder, lookup.rows, shape[-1])
        result = builder.add(Gather(_axes(shifts), (0,)), (table, shifts), shape, table.dtype)
        return _or_nan(builder, lookup, result)
    if op.right == tokens + column and sorted(op.out) == sorted(width + column):
        sums = _sums(builder, lookup.table.shape[0], lookup.rows, _or_nan(builder, lookup, other))
        return einsum(builder, lookup.table, sums, f"_{width},_{column}->{op.out}", op.may_round)
    return None


def _table_gradient(builder: Builder, scatter: Scatter, inputs: list[Node]) -> Node | None:
    rows, (table, updates, *_) = _rows(builder, scatter, inputs[0], inputs[2:]), inputs
    if rows is not None and (order := _token_order(updates)) is not None:
        rows, updates = builder.transpose(rows, np.argsort(order).tolist()), updates.inputs[0]
    if rows is None or not isinstance(op := updates.op, Contraction):
        return None
    tokens, width, column = op.out[:-1], op.out[-1], op.left[-1]
    if op.left != tokens + column or sorted(op.right) != sorted(width + column):
        return None
    sums = _sums(builder, table.shape[0], rows, updates.inputs[0])
    formula = f"_{column},{op.right}->_{width}"
    return builder.map(
        "add", table, einsum(builder, sums, updates.inputs[1], formula, op.may_round)
    )


def _lookup(builder: Builder, node: Node) -> _Lookup | None:
    if isinstance(node.op, Gather):
        rows = _rows(builder, node.op, node.inputs[0], list(node.inputs[1:]))
        return _Lookup(node.inputs[0], rows) if rows else None
    if node.op == Map("select") and isinstance(node.inputs[1].op, Gather):
        found, exists = _lookup(builder, node.inputs[1]), _for_each_token(builder, node.inputs[0])
        fill = uniform_value(node.inputs[2])
        if found and exists and fill is not None and np.isnan(fill):
            return _Lookup(found.table, found.rows, exists)
    if (order := _token_order(node)) is not None and (found := _lookup(builder, node.inputs[0])):
        exists = found.exists and builder.transpose(found.exists, order)
        return _Lookup(found.table, builder.transpose(found.rows, order), exists)
    return None


def _rows(builder: Builder, op: Gather | Scatter, table: Node, shifts: list[Node]) -> Node | None:
    """The row of each token, if whole rows of a small table are read or written."""
    if op.shifted != (0,) or op.axes != _axes(shifts[0]) or shifts[0].shape[-1:] != table.shape[1:]:
        return None
    pays = shifts[0].size >= _FEWEST_TOKENS_A_ROW * table.size and table.shape[1] >= _FEWEST_TERMS
    return _for_each_token(builder, shifts[0]) if pays else None


def _for_each_token(builder: Builder, node: Node) -> Node | None:
    """Without its last axis, if it is the same all along that."""
    last, shape = len(node.shape) - 1, node.shape[:-1]
    if isinstance(op := node.op, View) and all(a != last for x in op.axes for a, _ in x.steps):
        return builder.add(op, node.inputs, shape, node.dtype)
    if isinstance(op, Map):
        operands = [each for i in node.inputs if (each := _for_each_token(builder, i))]
        if len(operands) == len(node.inputs):
            return builder.add(op, operands, shape, node.dtype)
    return None


def _token_order(node: Node) -> list[int] | None:
    """That of a transposition which leaves the last axis where it is."""
    origins = axis_origins(node) if isinstance(node.op, View) else None
    order, rank = [axis for axis in origins or () if axis is not None], len(node.shape)
    is_whole = bool(order) and len(order) == rank == len(node.inputs[0].shape)
    return order[:-1] if is_whole and order[-1] == rank - 1 else None


def _or_nan(builder: Builder, lookup: _Lookup, values: Node) -> Node:
    if lookup.exists is None:
        return values
    exists = _along_rows(builder, lookup.exists, values.shape[-1])
    return builder.map("select", exists, values, builder.constant(np.nan, values.dtype))


def _sums(builder: Builder, count: int, rows: Node, values: Node) -> Node:
    """For each of `count` rows, the sum of its tokens' values."""
    zeros = builder.broadcast(builder.constant(0, values.dtype), (count, values.shape[-1]))
    inputs = (zeros, values, _along_rows(builder, rows, values.shape[-1]))
    return builder.add(Scatter("add", _axes(values), (0,)), inputs, zeros.shape, zeros.dtype)


def _along_rows(builder: Builder, node: Node, width: int) -> Node:
    return builder.broadcast(node, (*node.shape, width), range(len(node.shape)))


def _axes(rows: Node) -> tuple[Axis, Axis]:
    return Axis(), Axis.of(len(rows.shape) - 1)
