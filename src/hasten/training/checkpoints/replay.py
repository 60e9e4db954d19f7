"""Brings the data to where a checkpoint left them, by going through the earlier epochs again.

That restores whatever they keep: the shuffle's counter, the place in a stream, a reshuffled index.
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from keras.src.trainers.data_adapters import ArrayDataAdapter

from hasten.base.patching import wrapped

# For a pipeline that has to be run. Past this, each earlier epoch only has its first batch drawn.
_MOST_S = 60.0


def is_exact(feed: Any) -> bool:
    """Other sources may hold state, or draw random numbers, that nobody else can reach."""
    return isinstance(feed.data_adapter, ArrayDataAdapter)


def pass_epochs(feed: Any, epochs: int, steps: Callable[[], Iterator[Any]]) -> None:
    """`feed` is Keras's iterator over epochs, and `steps` begins the next of them."""
    deadline, is_dry = time.monotonic() + _MOST_S, [True]
    if is_exact(feed):
        _make_dry(feed.data_adapter, is_dry)
    with warnings.catch_warnings(action="ignore"):
        for left in range(epochs, 0, -1):
            is_dry[0] = left > 1  # A batch of the last one may be fetched ahead, and then used.
            with feed.catch_stop_iteration():
                for step, _, batches in steps():
                    if not step or is_exact(feed) or time.monotonic() < deadline:
                        next(batches)
                    elif not feed.num_batches:
                        raise StopIteration
    is_dry[0] = False


def _make_dry(adapter: Any, is_dry: list[bool]) -> None:
    """A view of the first rows stands in for each batch, which would have to be gathered."""

    def get_iterator(original: Any, take: Any, inputs: Any) -> Any:
        def take_or_pretend(array: Any, indices: Any) -> Any:
            with contextlib.suppress(TypeError):  # A slice is a view already.
                indices = slice(len(indices)) if is_dry[0] else indices
            return take(array, indices=indices)

        return original(take_or_pretend, inputs)

    adapter._get_iterator = wrapped(adapter._get_iterator, get_iterator)
