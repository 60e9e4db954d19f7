"""Runs a step whose regions are an engine's, and whose other equations stay with XLA."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

from hasten.compiler.graph import (
    BFLOAT16,
    FLOAT32,
    Constant,
    Foreign,
    Graph,
    Node,
    Result,
    constant_value,
)
from hasten.compiler.lower import is_key
from hasten.compiler.passes.regions import Region
from hasten.engines.jaxprs import products
from hasten.engines.protocol import Fallback
from hasten.engines.xla import for_jax


def fallbacks(parts: Sequence[Region | Node]) -> tuple[Fallback, ...]:
    islands = [part.op for part in parts if isinstance(part, Node) and isinstance(part.op, Foreign)]
    return tuple(
        dict.fromkeys(Fallback(op.reason, bool(products([op.equation]))) for op in islands)
    )


def run_parts(
    step: core.ClosedJaxpr,
    graph: Graph,
    parts: Sequence[Region | Node],
    calls: Mapping[Region, Callable[..., Sequence[Any]]],
    *arguments: Any,
) -> list[Any]:
    values: dict[Node, Any] = dict(zip(graph.inputs, map(_unwrapped, arguments), strict=True))

    def value(node: Node) -> Any:
        if node in values:
            return values[node]
        if isinstance(node.op, Result):
            return values[node.inputs[0]][node.op.number]
        assert isinstance(node.op, Constant)
        return constant_value(node)

    for part in parts:
        if isinstance(part, Region):
            values.update(zip(part.writes, calls[part](*map(value, part.reads)), strict=True))
        else:
            assert isinstance(part.op, Foreign)
            values[part] = _run_equation(part.op.equation, [value(node) for node in part.inputs])
    return [
        _as(aval, value(node)) for aval, node in zip(step.out_avals, graph.outputs, strict=True)
    ]


def _run_equation(equation: Any, operands: Sequence[Any]) -> list[Any]:
    operands = [
        _as(atom.aval, for_jax(each)) for atom, each in zip(equation.invars, operands, strict=True)
    ]
    parameters = equation.primitive.get_bind_params(equation.params)
    with equation.ctx.manager:
        results = equation.primitive.bind(*operands, **parameters)
    return [
        _unwrapped(each) for each in (results if equation.primitive.multiple_results else [results])
    ]


def _unwrapped(array: Any) -> Any:
    """As the graph holds it."""
    if not hasattr(array, "dtype"):
        return array
    if is_key(array):
        return jax.random.key_data(array)
    return array.astype(FLOAT32) if array.dtype == BFLOAT16 else array


def _as(aval: Any, array: Any) -> Any:
    if is_key(aval):
        return jax.random.wrap_key_data(for_jax(array), dtype=aval.dtype)
    return for_jax(array).astype(BFLOAT16) if aval.dtype == BFLOAT16 else array
