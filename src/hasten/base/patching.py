"""Wraps the methods of other libraries."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def wrapped(original: Any, around: Callable[..., Any]) -> Any:
    """A function that looks like `original`, and calls `around(original, ...)`."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    # Keras reads some signatures in a way that does not see through a wrapper.
    wrapper.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return wrapper


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    setattr(owner, name, wrapped(getattr(owner, name), around))
