"""The table of rules."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hasten.compiler.builder import Builder
from hasten.compiler.graph import Node

Lowering = TypeVar("Lowering", bound=Callable[..., Node | list[Node]])

# Where a value lives among devices changes nothing on one device.
_PLACEMENT = frozenset({"sharding", "out_sharding"})


class Unsupported(Exception):
    """Leaves an equation to XLA. The message follows the primitive's name in the summary."""


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Node | list[Node]]
    parameters: frozenset[str]
    takes_keys: bool

    def __call__(
        self, builder: Builder, inputs: Sequence[Node], parameters: Mapping[str, Any]
    ) -> list[Node]:
        # A parameter that a later JAX adds must not be ignored in silence.
        for name, value in parameters.items():
            if name not in self.parameters | _PLACEMENT and value is not None:
                raise Unsupported(f"has no kernel for {name}={value}")
        known = {name: parameters.get(name) for name in self.parameters}
        results = self.function(builder, *inputs, **known)
        return results if isinstance(results, list) else [results]


RULES: dict[str, Rule] = {}


def rule(*primitives: str, takes_keys: bool = False) -> Callable[[Lowering], Lowering]:
    """Register a function of a builder, the operands, and the parameters by keyword."""

    def register(function: Lowering) -> Lowering:
        named = frozenset(inspect.getfullargspec(function).kwonlyargs)
        RULES.update(dict.fromkeys(primitives, Rule(function, named, takes_keys)))
        return function

    return register
