"""Rules for sliding windows: pooling and the gradient of max pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hasten.compiler.builder import Builder, unrolls
from hasten.compiler.graph import FLOAT32, INT32, Axis, Node, Shape, Slide
from hasten.compiler.rules.reductions import first_extreme
from hasten.compiler.rules.registry import Unsupported, rule

Padding = Sequence[tuple[int, int]]


def _windows(
    builder: Builder,
    operand: Node,
    window: Shape,
    slides: Sequence[Slide],
    padding: Padding,
    fill: float,
) -> tuple[Node, list[int]]:
    """A view with extra axes for the places in a window, put before the last; and those axes."""
    if operand.dtype != FLOAT32:
        raise Unsupported(f"has no kernel for {operand.dtype}")
    rank = len(operand.shape)
    counts, axes = [], []
    for axis, slide in enumerate(slides):
        padded = (operand.shape[axis] - 1) * slide.input_dilation + 1 + sum(padding[axis])
        counts.append((padded - (window[axis] - 1) * slide.dilation - 1) // slide.stride + 1)
        place = axis if axis < rank - 1 else 2 * rank - 1
        steps = ((place, slide.stride), (rank - 1 + axis, slide.dilation))
        axes.append(Axis(steps, -slide.before, slide.input_dilation, exact=True))
    shape = (*counts[:-1], *window, counts[-1])
    view = builder.view(operand, shape, axes, builder.constant(fill, FLOAT32))
    return view, [rank - 1 + axis for axis in range(rank)]


def _register_pool(primitive: str, name: str, fill: float) -> None:
    @rule(primitive)
    def lower_pool(
        builder: Builder,
        operand: Node,
        *,
        window_dimensions: Shape,
        window_strides: Shape,
        padding: Padding,
        base_dilation: Shape,
        window_dilation: Shape,
    ) -> Node:
        befores = [before for before, _ in padding]
        slides = list(map(Slide, window_strides, befores, window_dilation, base_dilation))
        windows, axes = _windows(builder, operand, window_dimensions, slides, padding, fill)
        return builder.reduce(name, windows, axes)


_register_pool("reduce_window_max", "max", -np.inf)
_register_pool("reduce_window_min", "min", np.inf)
_register_pool("reduce_window_sum", "add", 0)


@rule("select_and_scatter_add")
def lower_pool_gradient(
    builder: Builder,
    gradient: Node,
    operand: Node,
    *,
    select_prim: Any,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Padding,
) -> Node:
    """Each element collects the gradient of the windows that it won."""
    name, fill = ("max", -np.inf) if select_prim.name == "ge" else ("min", np.inf)
    slides = list(map(Slide, window_strides, [before for before, _ in padding]))
    windows, tap_axes = _windows(builder, operand, window_dimensions, slides, padding, fill)
    tap_type = np.dtype("uint8") if np.prod(window_dimensions) < 255 else INT32
    winners = builder.convert(first_extreme(builder, name, windows, tap_axes), tap_type)

    # An element lies in `overlaps` windows along each axis: the last that starts at or before
    # it, and those before that one.
    rank = len(operand.shape)
    overlaps = [-(-size // s.stride) for size, s in zip(window_dimensions, slides, strict=True)]
    shape = (*overlaps, *operand.shape)
    axes = [
        Axis(((rank + axis, 1), (axis, -slide.stride)), slide.before, slide.stride)
        for axis, slide in enumerate(slides)
    ]
    table = _tap_numbers(operand.shape, window_dimensions, slides, overlaps).astype(tap_type)
    factors = [
        builder.view(winners, shape, axes),
        builder.broadcast(builder.constant(table), shape, range(2 * rank)),
        builder.view(gradient, shape, axes),
    ]

    def share(winner: Node, tap: Node, value: Node) -> Node:
        won = builder.map("eq", winner, tap)
        return builder.map("select", won, value, builder.constant(0, FLOAT32))

    if not unrolls(shape, range(rank)):
        return builder.reduce("add", share(*factors), range(rank))
    shares = map(share, *(builder.taps(factor, range(rank)) for factor in factors))
    return builder.fold("add", shares)


def _tap_numbers(
    shape: Shape, window: Shape, slides: Sequence[Slide], overlaps: Sequence[int]
) -> np.ndarray[Any, Any]:
    """Which place each element has in each window around it, or -1: `[*overlaps, *shape]`."""
    extents = [
        1 if size == 1 and slide == Slide() else extent
        for extent, size, slide in zip(shape, window, slides, strict=True)
    ]
    grid = np.indices((*overlaps, *extents))
    taps = [
        (grid[len(shape) + axis] + slide.before) % slide.stride + grid[axis] * slide.stride
        for axis, slide in enumerate(slides)
    ]
    inside = np.all([tap < size for tap, size in zip(taps, window, strict=True)], axis=0)
    return np.where(inside, np.ravel_multi_index(taps, window, mode="clip"), -1)
