"""Rules for matrix products and convolutions."""

import string
from collections.abc import Sequence
from typing import Any

from jax.lax import DotAlgorithmPreset

from hasten.compiler.builder import Builder
from hasten.compiler.graph import FLOAT32, INT32, Contraction, Convolution, Node, Shape, Slide, View
from hasten.compiler.rules.registry import Unsupported, rule

# The `precision` of a product whose operands may be rounded.
IN_BF16 = DotAlgorithmPreset.BF16_BF16_F32


def _check_types(*operands: Node) -> None:
    for operand in operands:
        if operand.dtype != FLOAT32:
            raise Unsupported(f"has no kernel for {operand.dtype}")


@rule("dot_general")
def lower_dot(
    builder: Builder,
    left: Node,
    right: Node,
    *,
    dimension_numbers: Any,
    precision: Any,
    preferred_element_type: Any,
) -> Node:
    if {left.dtype, right.dtype} == {INT32, FLOAT32}:
        left, right = (builder.convert(operand, FLOAT32) for operand in (left, right))
    if not left.dtype == right.dtype == INT32:
        _check_types(left, right)
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left_axes = string.ascii_lowercase[: len(left.shape)]
    right_axes = list(string.ascii_uppercase[: len(right.shape)])
    for ours, theirs in zip(
        (*left_summed, *left_batch), (*right_summed, *right_batch), strict=True
    ):
        right_axes[theirs] = left_axes[ours]
    out = [left_axes[axis] for axis in left_batch]
    out += [axis for axis in left_axes if axis not in right_axes]
    out += [axis for axis in right_axes if axis not in left_axes]
    extents = dict(zip([*left_axes, *right_axes], left.shape + right.shape, strict=True))
    op = Contraction(left_axes, "".join(right_axes), "".join(out), may_round=precision is IN_BF16)
    return builder.add(op, (left, right), [extents[axis] for axis in out], left.dtype)


@rule("conv_general_dilated")
def lower_convolution(
    builder: Builder,
    image: Node,
    kernel: Node,
    *,
    window_strides: Shape,
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any,
    preferred_element_type: Any,
) -> Node:
    _check_types(image, kernel)
    (batch, feature, *space), (filters, depth, *taps), (out_batch, out_feature, *out_space) = (
        dimension_numbers
    )
    # JAX writes a filter's gradient as a convolution with batch and features swapped.
    of_filter = batch_group_count > 1 or (feature < batch and feature_group_count == 1)
    columns = zip(window_strides, padding, rhs_dilation, lhs_dilation, strict=True)
    slides = tuple(Slide(int(s), int(pad[0]), int(d), int(i)) for s, pad, d, i in columns)
    counts = []
    for axis, tap, slide, pad in zip(space, taps, slides, padding, strict=True):
        padded = (image.shape[axis] - 1) * slide.input_dilation + 1 + sum(pad)
        counts.append((padded - (kernel.shape[tap] - 1) * slide.dilation - 1) // slide.stride + 1)

    if of_filter:
        shape = (*counts, image.shape[batch] // batch_group_count, kernel.shape[filters])
        image = _rearranged(builder, image, (feature, *space, batch))
        kernel = _rearranged(builder, kernel, (depth, *taps, filters))
        places = (*out_space, out_batch, out_feature)
    else:
        shape = (image.shape[batch], *counts, kernel.shape[filters])
        image = _rearranged(builder, image, (batch, *space, feature))
        kernel = builder.transpose(kernel, (*taps, depth, filters))
        places = (out_batch, *out_space, out_feature)
    groups = int(feature_group_count * batch_group_count)
    op = Convolution(slides, groups, bool(of_filter), may_round=precision is IN_BF16)
    result = builder.add(op, (image, kernel), shape, FLOAT32)
    return builder.transpose(result, [places.index(axis) for axis in range(len(places))])


def _rearranged(builder: Builder, operand: Node, order: Shape) -> Node:
    """Transpose once, in memory, what the convolution will read many times."""
    result = builder.transpose(operand, order)
    return (
        builder.store(result) if result is not operand and isinstance(result.op, View) else result
    )
