"""TensorFlow's functions, in `keras.ops`. A call with other arguments is left to TensorFlow."""

import contextlib
import itertools
from typing import Any

from hasten.legacy.names import common_twins as common
from hasten.legacy.names.common_twins import Twins, binary, reduction, shape_of, twins, unary
from hasten.legacy.packages import keras, ops


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    pairs = ((a, transpose_a), (b, transpose_b))
    return ops.matmul(*(ops.swapaxes(x, -1, -2) if is_swapped else x for x, is_swapped in pairs))


def _split(value: Any, num_or_size_splits: Any, axis: int = 0) -> Any:
    if isinstance(sizes := num_or_size_splits, int):
        return ops.split(value, sizes, axis)
    sizes = [value.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return ops.split(value, list(itertools.accumulate(sizes))[:-1], axis)


def _pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Any:
    widths = [tuple(map(int, pair)) for pair in paddings]
    return ops.pad(
        tensor, widths, mode.lower(), constant_values if mode.lower() == "constant" else None
    )


def _norm(tensor: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.sqrt(reduction("sum")(ops.square(tensor), axis, keepdims))


def _band_part(x: Any, num_lower: int, num_upper: int) -> Any:
    x = x if num_lower < 0 else ops.triu(x, -num_lower)
    return x if num_upper < 0 else ops.tril(x, num_upper)


def _index_of(name: str) -> Any:
    return lambda x, axis=None, output_type=None: getattr(ops, name)(x, axis=axis or 0)


def _from_logits(name: str) -> Any:
    return lambda labels, logits: getattr(ops, name)(labels, logits, from_logits=True)


def _moments(x: Any, axes: Any, keepdims: bool = False) -> Any:
    return tuple(reduction(name)(x, axes, keepdims) for name in ("mean", "var"))


# These are in `tf` or `tf.math`, and often in both.
_MATH: Twins = {
    **common.BOTH,
    **twins(
        """acos=arccos asin=arcsin atan=arctan ceil cosh erf expm1 floor is_finite=isfinite
        is_inf=isinf is_nan=isnan log1p log_sigmoid logical_not negative reciprocal rsqrt sinh
        softplus sqrt tan""",
        unary,
    ),
    **twins(
        """add atan2=arctan2 divide divide_no_nan floordiv=floor_divide floormod=mod logical_and
        logical_or logical_xor mod multiply subtract truediv=divide""",
        binary,
    ),
    **twins(
        """reduce_all=all reduce_any=any reduce_logsumexp=logsumexp reduce_max=max reduce_mean=mean
        reduce_min=min reduce_prod=prod reduce_std=std reduce_sum=sum reduce_variance=var""",
        reduction,
    ),
    **twins("argmax argmin", _index_of),
    **twins("cumprod cumsum", lambda name: lambda x, axis=0: getattr(ops, name)(x, axis=axis)),
    "add_n": lambda inputs: sum(inputs[1:], inputs[0]),
    "l2_normalize": common.l2_normalize,
    "squared_difference": lambda x, y: ops.square(x - y),
}
_NN: Twins = {
    **twins("elu relu relu6 selu sigmoid silu softplus softsign swish=silu tanh", unary),
    **twins(
        "log_softmax softmax", lambda name: lambda logits, axis=-1: getattr(ops, name)(logits, axis)
    ),
    **twins(
        """sigmoid_cross_entropy_with_logits=binary_crossentropy
        softmax_cross_entropy_with_logits=categorical_crossentropy
        softmax_cross_entropy_with_logits_v2=categorical_crossentropy
        sparse_softmax_cross_entropy_with_logits=sparse_categorical_crossentropy""",
        _from_logits,
    ),
    "bias_add": binary("add"),
    # Given by position, the second argument was the share to keep, and then the share to drop.
    "dropout": lambda x, *, rate, noise_shape=None, seed=None: common.dropout(
        x, rate, noise_shape, seed
    ),
    "embedding_lookup": lambda params, ids: ops.take(params, ids, axis=0),
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate),
    "l2_loss": lambda x: ops.sum(ops.square(x)) / 2,
    "l2_normalize": common.l2_normalize,
    "leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, alpha),
    "moments": _moments,
}
TWINS: Twins = {
    **{f"{module}{name}": twin for module in ("", "math.") for name, twin in _MATH.items()},
    **{f"nn.{name}": twin for name, twin in _NN.items()},
    **{f"random.{name}": common.normal(name) for name in ("normal", "truncated_normal")},
    **dict.fromkeys(("matmul", "linalg.matmul"), _matmul),
    **dict.fromkeys(("norm", "linalg.norm"), _norm),
    **dict.fromkeys(
        ("einsum", "linalg.einsum"), lambda equation, *inputs: ops.einsum(equation, *inputs)
    ),
    "broadcast_to": lambda x, shape: ops.broadcast_to(x, shape_of(shape)),
    "clip_by_value": lambda t, clip_value_min, clip_value_max: ops.clip(
        t, clip_value_min, clip_value_max
    ),
    "concat": lambda values, axis: ops.concatenate(list(values), axis),
    "convert_to_tensor": lambda value, dtype=None: common.constant(value, dtype),
    "expand_dims": lambda x, axis: ops.expand_dims(x, axis),
    "eye": lambda num_rows, *, dtype=None: ops.eye(num_rows, dtype=dtype),
    "fill": lambda dims, value: ops.broadcast_to(value, shape_of(dims)),
    "gather": lambda params, indices, *, axis=0: ops.take(params, indices, axis=axis),
    "linalg.band_part": _band_part,
    "linalg.l2_normalize": common.l2_normalize,
    "math.softmax": _NN["softmax"],
    "name_scope": lambda _: contextlib.nullcontext(),
    "one_hot": lambda indices, depth, *, dtype=None: ops.one_hot(indices, depth, dtype=dtype),
    "pad": _pad,
    "random.uniform": common.uniform,
    "range": lambda start, limit=None, delta=1, dtype=None: ops.arange(start, limit, delta, dtype),
    "rank": unary("ndim"),
    "repeat": lambda x, repeats, axis=None: ops.repeat(x, repeats, axis),
    "reverse": lambda tensor, axis: ops.flip(tensor, shape_of(axis)),
    "roll": lambda x, shift, axis: ops.roll(x, shift, axis),
    "size": unary("size"),
    "split": _split,
    "squeeze": lambda x, axis=None: ops.squeeze(x, None if axis is None else shape_of(axis)),
    "tensordot": lambda a, b, axes: ops.tensordot(a, b, axes),
    "to_float": lambda x: ops.cast(x, keras.backend.floatx()),
    "transpose": lambda a, perm=None: ops.transpose(a, None if perm is None else tuple(perm)),
    "unstack": lambda value, num=None, axis=0: ops.unstack(value, num, axis),
    "where": lambda condition, x, y: ops.where(condition, x, y),
}
