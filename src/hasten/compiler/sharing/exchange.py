"""The one thing that workers do together: add up arrays. XLA's all-reduce does the work."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import mlir

AXIS = "workers"
# Each all-reduce costs several round trips, which is more than copying a small array does.
_MOST_JOINED = 2**16

# A primitive of our own is one island for an engine, and can be traced with no mesh at hand.
sum_over_workers = core.Primitive("sum_over_workers")
sum_over_workers.multiple_results = True
sum_over_workers.def_abstract_eval(lambda *avals: avals)


def _all_reduce(*terms: Any) -> Sequence[Any]:
    sums: list[Any] = list(terms)
    groups: dict[Any, list[int]] = {}
    for number, term in enumerate(terms):
        key = _carrier(term.dtype), number if term.size > _MOST_JOINED else None
        groups.setdefault(key, []).append(number)
    for (dtype, _), numbers in groups.items():
        joined = jnp.concatenate([terms[n].ravel().astype(dtype) for n in numbers])
        ends = list(itertools.accumulate(terms[n].size for n in numbers))
        pieces = jnp.split(jax.lax.psum(joined, AXIS), ends[:-1])
        for n, piece in zip(numbers, pieces, strict=True):
            sums[n] = piece.reshape(terms[n].shape).astype(terms[n].dtype)
    return sums


def _carrier(dtype: Any) -> Any:
    if dtype.itemsize >= 4:
        return dtype
    return jnp.dtype("float32" if jnp.issubdtype(dtype, jnp.floating) else "int32")


mlir.register_lowering(sum_over_workers, mlir.lower_fun(_all_reduce))
