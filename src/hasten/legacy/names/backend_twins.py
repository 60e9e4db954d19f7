"""The functions of the old `keras.backend`, in `keras.ops`."""

import math
import string
from typing import Any

from hasten.legacy.names import common_twins as common
from hasten.legacy.names.common_twins import Twins, reduction, twins, unary
from hasten.legacy.packages import keras, ops


def _batch_dot(x: Any, y: Any, axes: Any = None) -> Any:
    ranks = len(x.shape), len(y.shape)
    if axes is None:
        axes = (ranks[0] - 1, max(1, ranks[1] - 2))
    left, right = (
        list(string.ascii_lowercase[: ranks[0]]),
        ["a", *string.ascii_uppercase[1 : ranks[1]]],
    )
    first, second = (axes, axes) if isinstance(axes, int) else axes
    left[first] = right[second] = "z"
    out = "".join([*left, *right[1:]]).replace("z", "")
    result = ops.einsum(f"{''.join(left)},{''.join(right)}->{out}", x, y)
    return result if len(out) > 1 else ops.expand_dims(result, 1)


def _switch(condition: Any, then_expression: Any, else_expression: Any) -> Any:
    then, other = (
        each() if callable(each) else each for each in (then_expression, else_expression)
    )
    condition = ops.cast(condition, "bool")
    for _ in range(ops.ndim(ops.convert_to_tensor(then)) - ops.ndim(condition)):
        condition = ops.expand_dims(condition, -1)
    return ops.where(condition, then, other)


def _crossentropy(name: str) -> Any:
    return lambda target, output, from_logits=False: getattr(ops, name)(target, output, from_logits)


def _bias_add(x: Any, bias: Any, data_format: str | None = None) -> Any:
    if (data_format or keras.backend.image_data_format()) == "channels_first":
        bias = ops.reshape(bias, (-1, *[1] * (len(x.shape) - 2)))
    return x + bias


def _resize_images(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Any:
    return keras.layers.UpSampling2D((height_factor, width_factor), data_format, interpolation)(x)


def _binomial(shape: Any, p: float = 0.0, dtype: Any = None, seed: Any = None) -> Any:
    return ops.cast(common.uniform(shape, seed=seed) <= p, dtype or keras.backend.floatx())


TWINS: Twins = {
    **common.BOTH,
    **twins("ndim softplus softsign transpose", unary),
    **twins("all any logsumexp max mean min prod std sum var", reduction),
    **twins(
        "binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy",
        _crossentropy,
    ),
    **twins(
        "argmax argmin softmax", lambda name: lambda x, axis=-1: getattr(ops, name)(x, axis=axis)
    ),
    **twins("cumprod cumsum", lambda name: lambda x, axis=0: getattr(ops, name)(x, axis=axis)),
    **dict.fromkeys(("int_shape", "get_variable_shape"), lambda x: tuple(x.shape)),
    **dict.fromkeys(("random_bernoulli", "random_binomial"), _binomial),
    "arange": lambda start, stop=None, step=1, dtype="int32": ops.arange(start, stop, step, dtype),
    "batch_dot": _batch_dot,
    "batch_flatten": lambda x: ops.reshape(x, (-1, math.prod(x.shape[1:]))),
    "bias_add": _bias_add,
    "clip": lambda x, min_value, max_value: ops.clip(
        x,
        -math.inf if min_value is None else min_value,
        math.inf if max_value is None else max_value,
    ),
    "concatenate": lambda tensors, axis=-1: ops.concatenate(list(tensors), axis),
    "dot": lambda x, y: ops.dot(x, y),
    "dropout": lambda x, level, noise_shape=None, seed=None: common.dropout(
        x, level, noise_shape, seed
    ),
    "dtype": lambda x: keras.backend.standardize_dtype(getattr(x, "dtype", None)),
    "elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "expand_dims": lambda x, axis=-1: ops.expand_dims(x, axis),
    "eye": lambda size, dtype=None: ops.eye(size, dtype=dtype),
    "flatten": lambda x: ops.reshape(x, (-1,)),
    "gather": lambda reference, indices: ops.take(reference, indices, axis=0),
    "hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0.0, 1.0),
    "in_top_k": lambda predictions, targets, k: ops.in_top_k(targets, predictions, k),
    "l2_normalize": common.l2_normalize,
    "one_hot": lambda indices, num_classes: ops.one_hot(indices, num_classes),
    "permute_dimensions": lambda x, pattern: ops.transpose(x, tuple(pattern)),
    "relu": lambda x, alpha=0.0, max_value=None, threshold=0.0: keras.activations.relu(
        x, alpha, max_value, threshold
    ),
    "repeat": lambda x, n: ops.repeat(ops.expand_dims(x, 1), n, axis=1),
    "repeat_elements": lambda x, rep, axis: ops.repeat(x, rep, axis=axis),
    "resize_images": _resize_images,
    "reverse": lambda x, axes: ops.flip(x, common.shape_of(axes)),
    "sqrt": lambda x: ops.sqrt(ops.maximum(x, 0.0)),
    "squeeze": lambda x, axis: ops.squeeze(x, axis),
    "switch": _switch,
    "temporal_padding": lambda x, padding=(1, 1): ops.pad(x, ((0, 0), tuple(padding), (0, 0))),
    "tile": lambda x, n: ops.tile(x, common.shape_of(n)),
}
