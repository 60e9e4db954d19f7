"""Rules for reading and writing at positions that are known only at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from hasten.compiler.builder import Builder
from hasten.compiler.graph import INT32, Axis, Gather, Node, Scatter, Shape
from hasten.compiler.rules.registry import Unsupported, rule


def _clamped(builder: Builder, start: Node, last: int) -> Node:
    """`start` moved into `0..last`, as int32."""
    highest = builder.constant(min(last, np.iinfo(start.dtype).max), start.dtype)
    start = builder.map("max", start, builder.constant(0, start.dtype))
    return builder.convert(builder.map("min", start, highest), INT32)


def _is_within(builder: Builder, start: Node, last: int) -> Node:
    inside = builder.convert(_clamped(builder, start, last), start.dtype)
    return builder.map("eq", inside, start)


def _layout(
    operand: Node,
    rank: int,
    window_axes: Shape,
    collapsed: Shape,
    operand_batch: Shape,
    index_batch: Shape,
) -> tuple[list[Axis], list[int]]:
    """How slices of the given rank lie in `operand`, and which of their axes count slices."""
    counting = [axis for axis in range(rank) if axis not in window_axes]
    windows = iter(window_axes)
    axes = []
    for axis in range(len(operand.shape)):
        if axis in operand_batch:
            axes.append(Axis.of(counting[index_batch[operand_batch.index(axis)]]))
        else:
            axes.append(Axis() if axis in collapsed else Axis.of(int(next(windows))))
    return axes, counting


def _starts(builder: Builder, indices: Node, shape: Shape, counting: Sequence[int]) -> list[Node]:
    columns = builder.taps(indices, [len(indices.shape) - 1])
    return [builder.broadcast(column, shape, counting) for column in columns]


@rule("gather")
def lower_gather(
    builder: Builder,
    operand: Node,
    indices: Node,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    unique_indices: bool,
    indices_are_sorted: bool,
    mode: GatherScatterMode,
    fill_value: Any,
) -> Node:
    windows, collapsed, shifted, operand_batch, index_batch = dimension_numbers
    rank = len(indices.shape) - 1 + len(windows)
    axes, counting = _layout(operand, rank, windows, collapsed, operand_batch, index_batch)
    extents = dict(zip(counting, indices.shape, strict=False))
    kept = [size for a, size in enumerate(slice_sizes) if a not in (*collapsed, *operand_batch)]
    extents.update(zip(windows, kept, strict=True))
    shape = tuple(extents[axis] for axis in range(rank))

    starts = _starts(builder, indices, shape, counting)
    lasts = [operand.shape[axis] - slice_sizes[axis] for axis in shifted]
    shifts = [_clamped(builder, *pair) for pair in zip(starts, lasts, strict=True)]
    op = Gather(tuple(axes), tuple(map(int, shifted)))
    result = builder.add(op, (operand, *shifts), shape, operand.dtype)
    if mode == GatherScatterMode.FILL_OR_DROP:
        fill = builder.constant(fill_value, operand.dtype)
        for start, last in zip(starts, lasts, strict=True):
            result = builder.map("select", _is_within(builder, start, last), result, fill)
    return result


def _register_scatter(primitive: str, name: str | None) -> None:
    @rule(primitive)
    def lower_scatter(
        builder: Builder,
        operand: Node,
        indices: Node,
        updates: Node,
        *,
        dimension_numbers: Any,
        update_jaxpr: Any,
        update_consts: Any,
        unique_indices: bool,
        indices_are_sorted: bool,
        mode: GatherScatterMode,
    ) -> Node:
        if name is None and update_jaxpr is not None and update_jaxpr.eqns:
            raise Unsupported("has no kernel for a function of old values")
        windows, collapsed, shifted, operand_batch, index_batch = dimension_numbers
        rank = len(updates.shape)
        axes, counting = _layout(operand, rank, windows, collapsed, operand_batch, index_batch)
        shifts = []
        starts = _starts(builder, indices, updates.shape, counting)
        for start, axis in zip(starts, shifted, strict=True):
            width = updates.shape[axes[axis].steps[0][0]] if axes[axis].steps else 1
            last = operand.shape[axis] - width
            shift = _clamped(builder, start, last)
            if mode != GatherScatterMode.CLIP:  # A slice that sticks out is dropped whole.
                away = builder.constant(-width, INT32)
                shift = builder.map("select", _is_within(builder, start, last), shift, away)
            shifts.append(shift)
        op = Scatter(name, tuple(axes), tuple(map(int, shifted)))
        return builder.add(op, (operand, updates, *shifts), operand.shape, operand.dtype)


_register_scatter("scatter", None)
for _name in ("add", "mul", "max", "min"):
    _register_scatter(f"scatter-{_name}", _name)


def _slice_at(
    builder: Builder, operand: Node, starts: Sequence[Node], shape: Shape
) -> tuple[tuple[Axis, ...], tuple[int, ...], list[Node]]:
    """The axes, shifted axes and shifts of a slice of `shape` that starts at `starts`."""
    lasts = [extent - size for extent, size in zip(operand.shape, shape, strict=True)]
    shifted = tuple(axis for axis, last in enumerate(lasts) if last)
    shifts = [builder.broadcast(_clamped(builder, starts[a], lasts[a]), shape) for a in shifted]
    return tuple(Axis.of(axis) for axis in range(len(shape))), shifted, shifts


@rule("dynamic_slice")
def lower_dynamic_slice(builder: Builder, operand: Node, *starts: Node, slice_sizes: Shape) -> Node:
    axes, shifted, shifts = _slice_at(builder, operand, starts, slice_sizes)
    return builder.add(Gather(axes, shifted), (operand, *shifts), slice_sizes, operand.dtype)


@rule("dynamic_update_slice")
def lower_dynamic_update(builder: Builder, operand: Node, update: Node, *starts: Node) -> Node:
    axes, shifted, shifts = _slice_at(builder, operand, starts, update.shape)
    op = Scatter(None, axes, shifted)
    return builder.add(op, (operand, update, *shifts), operand.shape, operand.dtype)
