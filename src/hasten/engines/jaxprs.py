"""Questions about a jaxpr that need no lowering."""

from collections.abc import Iterable, Iterator
from typing import Any

from jax.extend import core

CONVOLUTION = "conv_general_dilated"
PRODUCTS = frozenset({CONVOLUTION, "dot_general"})


def all_equations(equations: Iterable[Any]) -> Iterator[Any]:
    """With those inside calls, loops and branches."""
    for equation in equations:
        yield equation
        for parameter in equation.params.values():
            for item in parameter if isinstance(parameter, tuple) else (parameter,):
                if isinstance(item, core.Jaxpr | core.ClosedJaxpr):
                    yield from all_equations(item.eqns)


def products(equations: Iterable[Any]) -> list[Any]:
    """The convolutions and matrix products."""
    return [each for each in all_equations(equations) if each.primitive.name in PRODUCTS]
