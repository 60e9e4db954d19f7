"""Rules for primitives that fold axes away."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hasten.compiler.builder import Builder, unrolls
from hasten.compiler.graph import INT32, Constant, Node, Shape, constant_value, identity
from hasten.compiler.rules.registry import rule


def _register_reduction(primitive: str, name: str) -> None:
    rule(primitive)(lambda builder, operand, *, axes: builder.reduce(name, operand, axes))


def _register_running(primitive: str, name: str) -> None:
    @rule(primitive)
    def lower_running(builder: Builder, operand: Node, *, axis: int, reverse: bool) -> Node:
        """Each pass doubles the reach of every element's total."""
        extent = operand.shape[axis]
        neutral = builder.constant(identity(name, operand.dtype), operand.dtype)
        for power in range((extent - 1).bit_length()):
            moved = builder.slice(operand, axis, (1 if reverse else -1) << power, extent, neutral)
            operand = builder.store(builder.map(name, operand, moved))
        return operand


_register_reduction("reduce_sum", "add")
for _name in ("max", "min", "and", "or"):
    _register_reduction(f"reduce_{_name}", _name)
for _primitive, _name in {"sum": "add", "prod": "mul", "max": "max", "min": "min"}.items():
    _register_running(f"cum{_primitive}", _name)


@rule("reduce_prod")
def lower_reduce_prod(builder: Builder, operand: Node, *, axes: Shape) -> Node:
    if isinstance(operand.op, Constant):  # Keras counts a loss's elements this way.
        return builder.constant(constant_value(operand).prod(axes, operand.dtype))
    return builder.reduce("mul", operand, axes)


@rule("argmax")
def lower_argmax(builder: Builder, operand: Node, *, axes: Shape, index_dtype: Any) -> Node:
    return builder.convert(first_extreme(builder, "max", operand, axes), np.dtype(index_dtype))


@rule("argmin")
def lower_argmin(builder: Builder, operand: Node, *, axes: Shape, index_dtype: Any) -> Node:
    return builder.convert(first_extreme(builder, "min", operand, axes), np.dtype(index_dtype))


def first_extreme(builder: Builder, name: str, operand: Node, axes: Sequence[int]) -> Node:
    """The row-major number along `axes` of the first extreme value, or of the first NaN."""
    extreme = builder.reduce(name, operand, axes)
    extents = tuple(operand.shape[axis] for axis in axes)
    last = builder.constant(math.prod(extents) - 1, INT32)

    def matches(values: Node, wanted: Node) -> Node:
        is_nan = builder.map("ne", values, values)
        return builder.map("or", builder.map("eq", values, wanted), is_nan)

    if unrolls(operand.shape, axes):
        first = builder.broadcast(last, extreme.shape)
        for number, tap in reversed(list(enumerate(builder.taps(operand, axes)))[:-1]):
            here = builder.constant(number, INT32)
            first = builder.map("select", matches(tap, extreme), here, first)
        return first
    kept = [axis for axis in range(len(operand.shape)) if axis not in axes]
    found = matches(operand, builder.broadcast(extreme, operand.shape, kept))
    numbers = builder.reshape(builder.iota((math.prod(extents),), 0), extents)
    numbers = builder.broadcast(numbers, operand.shape, axes)
    return builder.reduce("min", builder.map("select", found, numbers, last), axes)
