"""Questions about a jaxpr that need no lowering."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from jax.extend import core

CONVOLUTION = "conv_general_dilated"
PRODUCTS = frozenset({CONVOLUTION, "dot_general"})


def all_equations(equations: Iterable[Any]) -> Iterator[Any]:
    """With those inside calls, loops and branches."""
    for equation in equations:
        yield equation
        for inner in _bodies(equation):
            yield from all_equations(inner.eqns)


def _bodies(equation: Any) -> Iterator[Any]:
    for parameter in equation.params.values():
        for item in parameter if isinstance(parameter, tuple) else (parameter,):
            if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
                yield item


def products(equations: Iterable[Any]) -> list[Any]:
    """The convolutions and matrix products."""
    return [each for each in all_equations(equations) if each.primitive.name in PRODUCTS]


def multiplications(equations: Iterable[Any]) -> float:
    """Those in convolutions and matrix products, without the zeros of a strided gradient."""
    total = 0.0
    for equation in equations:
        name, given = equation.primitive.name, equation.params
        if name in PRODUCTS:
            right, result = equation.invars[1].aval, equation.outvars[0].aval
            if name == CONVOLUTION:
                filters = right.shape[given["dimension_numbers"].rhs_spec[0]]
                total += (
                    result.size * right.size / max(1, filters * math.prod(given["lhs_dilation"]))
                )
            else:
                total += result.size * math.prod(
                    right.shape[a] for a in given["dimension_numbers"][0][1]
                )
        turns = given["length"] if name == "scan" else 1
        total += turns * sum(multiplications(inner.eqns) for inner in _bodies(equation))
    return total
