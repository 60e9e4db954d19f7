"""Refuses a weight that cannot fit in memory, before the system kills the process for it."""

import functools
import math
from typing import Any

import jax

from hasten.base.errors import HastenError, size_text
from hasten.hardware.memory import free_memory

_WORTH_CHECKING = 2**26


def guard_weights(keras: Any) -> None:
    original = getattr(keras.Variable, "_initialize_with_initializer", None)
    if original is None:
        return

    @functools.wraps(original)
    def initialize(variable: Any, *arguments: Any, **options: Any) -> Any:
        size = math.prod(variable.shape) * jax.numpy.dtype(variable.dtype).itemsize
        if size >= _WORTH_CHECKING and jax.default_backend() == "cpu":
            free = free_memory()
            if free is not None and size > free:
                raise HastenError(
                    f"The weight {variable.path!r}, of shape {tuple(variable.shape)}, needs "
                    f"{size_text(size)} of memory, and {size_text(free)} is free. "
                    "Use a smaller model."
                )
        return original(variable, *arguments, **options)

    keras.Variable._initialize_with_initializer = initialize
