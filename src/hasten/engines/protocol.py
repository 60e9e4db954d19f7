"""What every engine offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from jax.extend.core import ClosedJaxpr


@dataclass(frozen=True)
class Fallback:
    """Work that is left to XLA. It `is_heavy` if it holds a convolution or a matrix product."""

    reason: str
    is_heavy: bool


@dataclass(frozen=True)
class Prepared:
    """`run` takes and returns what the jaxpr does."""

    run: Callable[..., Sequence[Any]]
    fallbacks: tuple[Fallback, ...] = ()


class Declined(Exception):
    """The engine leaves the whole step to XLA. The message says why."""


class Engine(Protocol):
    name: str
    # A rough guide to its compile time.
    seconds_an_equation: float
    # The JAX device on which `jax.jit` runs what it prepares. None if that cannot be traced.
    place: Any
    # Tells its device and driver from others. None for the CPU, which others are checked against.
    identity: str | None

    @property
    def device(self) -> str: ...

    def prepare(self, step: ClosedJaxpr, reusable: Mapping[int, int]) -> Prepared:
        """`reusable` maps outputs to the inputs that they may overwrite, by number."""
