"""What the tables of twins share."""

from collections.abc import Callable
from typing import Any

from hasten.legacy.packages import Lazy, keras, ops

Twins = dict[str, Callable[..., Any]]

_seeds: Any = Lazy("hasten.legacy.old_keras.seeds")


def twins(names: str, make: Callable[[str], Callable[..., Any]]) -> Twins:
    """`names` are separated by spaces. `old=new` names a function that `keras.ops` calls `new`."""
    return {name.split("=")[0]: make(name.split("=")[-1]) for name in names.split()}


def unary(name: str) -> Callable[..., Any]:
    return lambda x: getattr(ops, name)(x)


def binary(name: str) -> Callable[..., Any]:
    return lambda x, y: getattr(ops, name)(x, y)


def reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axis = tuple(axis) if isinstance(axis, list | range) else axis
        return getattr(ops, name)(x, axis=axis, keepdims=keepdims)

    return reduce


def filled(name: str) -> Callable[..., Any]:
    return lambda shape, dtype=None: getattr(ops, name)(shape, dtype=dtype)


def shape_of(shape: Any) -> tuple[Any, ...]:
    return tuple(shape) if hasattr(shape, "__len__") else (shape,)


def normal(name: str) -> Callable[..., Any]:
    def draw(
        shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
    ) -> Any:
        return getattr(keras.random, name)(
            shape_of(shape), mean, stddev, dtype, _seeds.for_op(seed)
        )

    return draw


def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = None, seed: Any = None
) -> Any:
    draw = keras.random.randint if "int" in str(dtype) else keras.random.uniform
    return draw(
        shape_of(shape), minval, 1 if maxval is None else maxval, dtype, _seeds.for_op(seed)
    )


def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Any:
    return keras.random.dropout(x, rate, noise_shape, _seeds.for_op(seed))


def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Any:
    return x * ops.rsqrt(ops.maximum(reduction("sum")(ops.square(x), axis, True), epsilon))


def constant(value: Any, dtype: Any = None, shape: Any = None) -> Any:
    tensor = ops.convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    return (ops.reshape if tensor.ndim else ops.broadcast_to)(tensor, shape_of(shape))


# These have one name and one signature in TensorFlow and in the old `keras.backend`.
BOTH: Twins = {
    **twins("abs cos exp log round sigmoid sign sin square stop_gradient tanh", unary),
    **twins(
        "equal greater greater_equal less less_equal maximum minimum not_equal pow=power", binary
    ),
    **twins("ones zeros ones_like zeros_like", filled),
    "cast": lambda x, dtype: ops.cast(x, dtype),
    "constant": constant,
    "identity": lambda x: x,
    "random_normal": normal("normal"),
    "random_uniform": uniform,
    "reshape": lambda x, shape: ops.reshape(x, shape_of(shape)),
    "shape": unary("shape"),
    "stack": lambda values, axis=0: ops.stack(list(values), axis),
    "tile": lambda x, multiples: ops.tile(x, shape_of(multiples)),
    "truncated_normal": normal("truncated_normal"),
}
