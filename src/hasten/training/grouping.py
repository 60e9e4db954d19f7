"""Runs several steps in one call of an accelerator, where nothing could tell the difference."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import jax

from hasten.training.progress import Pace, Progress
from hasten.training.runners import Step, kinds_of

SIZE = 8
# Only short steps leave an accelerator waiting for the host, and a group is compiled anew.
LONGEST_STEP_S = 0.005
WORTH_COMPILING_S = 60.0


class Grouping:
    """Keras still asks for each step. The later ones of a group are answered from `_logs`."""

    def __init__(self, step: Step) -> None:
        def steps(state: Any, batches: list[Any]) -> Any:
            stacked = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *batches)
            state, logs = jax.lax.scan(lambda *arguments: step(*arguments)[::-1], state, stacked)
            return [jax.tree.map(lambda each, i=i: each[i], logs) for i in range(SIZE)], state

        self._steps = jax.jit(steps, donate_argnums=0)
        self._progress: Progress | None = None
        self._logs: collections.deque[Any] = collections.deque()
        self._drawn: collections.deque[Any] = collections.deque()
        self._kinds: Any = None

    def pending_logs(self, progress: Progress | None) -> Any:
        if progress is not self._progress:  # The last `fit` may have been interrupted.
            self._progress = progress
            self._logs.clear()
            self._drawn.clear()
        if not self._logs:
            return None
        assert progress
        progress.ahead = len(self._logs) - 1
        return self._logs.popleft()

    def next_batch(self, iterator: Iterator[Any]) -> Any:
        return self._drawn.popleft() if self._drawn else next(iterator)

    def run(self, state: Any, batch: Any, iterator: Iterator[Any], pace: Pace) -> Any:
        """The first step's logs and the state after the last, or None to take a single step."""
        progress = self._progress
        if self._drawn or not progress or progress.is_watched or progress.left_in_epoch < SIZE:
            return None
        if self._kinds is None:
            if pace.step_s > LONGEST_STEP_S or pace.seconds_left(progress) < WORTH_COMPILING_S:
                return None
            self._kinds = kinds_of(batch)
        batches = [batch, *itertools.islice(iterator, SIZE - 1)]
        if list(map(kinds_of, batches)) != [self._kinds] * SIZE:
            self._drawn += batches[1:]
            return None
        logs, state = self._steps(state, batches)
        self._logs += logs[1:]
        progress.ahead = len(self._logs)
        return logs[0], state
