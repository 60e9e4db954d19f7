"""Runs several short steps in one call, where no callback could tell the difference."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hasten.base.timing import FIRST_STEPS
from hasten.engines.xla import has_accelerator
from hasten.training.feed import Rows
from hasten.training.progress import Pace, Progress
from hasten.training.runners import Runner, kinds_of


@dataclass(frozen=True)
class Policy:
    """Groups of `size`, for steps of up to `longest_s`, if `worth_s` and `worth_steps` are left.

    The first steps are taken singly. `hasten bench` compares their losses.
    """

    size: int
    longest_s: float
    worth_s: float
    worth_steps: int
    first_steps: int = FIRST_STEPS


# An accelerator waits for the host only between short steps, and XLA compiles a group anew. On
# the CPU, Keras's loop takes 0.2 ms a step, and a group is a loop around the same machine code.
ON_ACCELERATOR = Policy(size=8, longest_s=0.005, worth_s=60, worth_steps=0)
ON_KERNELS = Policy(size=64, longest_s=0.002, worth_s=0, worth_steps=500)


class Grouping:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._policy = ON_ACCELERATOR if runner.is_on_accelerator else ON_KERNELS
        self._kinds: Any = None
        # A GPU would stop at each turn of a loop whose length it has to read.
        self._is_fixed = runner.is_on_accelerator
        self._loop = jax.jit(
            functools.partial(_loop, runner.step),
            static_argnums=(2,) * self._is_fixed,
            donate_argnums=0,
        )

    def applies(self, batch: Any, progress: Progress, pace: Pace) -> bool:
        runner, policy = self._runner, self._policy
        fewest = policy.size if self._is_fixed else 2
        if (
            progress.is_watched
            or progress.left_in_epoch < fewest
            or pace.steps < policy.first_steps
        ):
            return False
        if self._kinds is None:
            is_able = runner.is_on_accelerator or (runner.is_on_kernels and not has_accelerator())
            is_long = (progress.left or 0) >= policy.worth_steps
            is_long = is_long and pace.seconds_left(progress) >= policy.worth_s
            if not (is_able and is_long and 0 < pace.step_s <= policy.longest_s):
                return False
            if len({each.shape[:1] for each in jax.tree.leaves(batch)}) == 1:
                self._kinds = kinds_of(batch)
        return bool(kinds_of(batch) == self._kinds)

    def run(self, state: Any, batch: Any, iterator: Iterator[Any], left: int) -> tuple[int, Any]:
        """How many steps it has taken, starting with `batch`, and what the last has returned."""
        size, rows = self._policy.size, len(jax.tree.leaves(batch)[0])
        if isinstance(iterator, Rows) and not self._is_fixed:
            count, rest = iterator.full_batches(min(size, left) - 1, rows)
            batches, count, odd = [batch, rest], count + 1, []
        else:
            drawn = [batch, *itertools.islice(iterator, min(size, left) - 1)]
            batches = list(itertools.takewhile(lambda b: kinds_of(b) == self._kinds, drawn))
            batches = [] if self._is_fixed and len(batches) < size else batches
            count, odd = len(batches), drawn[len(batches) :]
        if count and self._is_fixed:
            logs, state = self._loop(*self._runner.placed(state, batches), count)
        elif count:
            stacked = jax.tree.map(functools.partial(_stacked, size, rows), *batches)
            logs, state = self._loop(state, stacked, np.int32(count))
        for each in odd:
            logs, state = self._runner(state, each)
        return count + len(odd), (logs, state)


def _stacked(size: int, rows: int, *parts: Any) -> Any:
    """The places that are left over are never read."""
    stack = np.empty((size * rows, *parts[0].shape[1:]), parts[0].dtype)
    np.concatenate(parts, out=stack[: sum(map(len, parts))])
    return stack.reshape(size, *parts[0].shape)


def _loop(step: Any, state: Any, batches: Any, count: Any) -> Any:
    if isinstance(count, int):
        batches = jax.tree.map(lambda *each: jnp.stack(each), *batches)

    def turn(number: Any, before: Any) -> Any:
        return step(before[1], jax.tree.map(lambda each: each[number], batches))

    logs, _ = jax.eval_shape(turn, 0, (None, state))
    blank = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), logs)
    return jax.lax.fori_loop(0, count, turn, (blank, state))
