"""Times our engine against XLA, once a run is long enough for the answer to pay."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend import core

from hasten.base.cache import Cache
from hasten.engines.jaxprs import CONVOLUTION, all_equations

Function = Callable[[Any, Iterator[Any]], Any]

XLA_WON = "XLA was quicker in a trial on this machine"
# A trial costs a few seconds, most of it XLA's compiling.
DUE_AFTER_S = 60.0
_FEWEST_RUNS = 3
_SHORTEST_S = 0.3
# Timings are noisy, and a change of engine changes rounding, so XLA has to win clearly.
_MARGIN = 0.9


@dataclass
class Trial:
    key: str
    winner: bytes | None
    spent_s: float = 0

    @staticmethod
    def of(step: core.ClosedJaxpr, device: str) -> "Trial | None":
        """None for a step that cannot be run again unseen, or that XLA would surely lose."""
        equations = list(all_equations(step.eqns))
        # XLA's convolutions on a CPU take several times as long as ours, and twice the memory.
        if step.effects or any(each.primitive.name == CONVOLUTION for each in equations):
            return None
        outline = [(each.primitive.name, [str(v.aval) for v in each.outvars]) for each in equations]
        key = f"trial {jax.__version__} {device} {outline}"
        return Trial(key, Cache.of_user().get(key))

    @property
    def xla_has_won(self) -> bool:
        return self.winner == b"xla"

    @property
    def is_due(self) -> bool:
        return self.winner is None and self.spent_s >= DUE_AFTER_S

    def run(self, ours: Function, stock: Function, state: Any, batch: Any) -> bool:
        """Returns whether XLA won. `state` is left as it is."""
        self.winner = b"ours"
        try:
            if _best_time(stock, state, batch) < _MARGIN * _best_time(ours, state, batch):
                self.winner = b"xla"
        except (jax.errors.JaxRuntimeError, MemoryError):  # No room for the copy, or for XLA.
            return False
        Cache.of_user().put(self.key, self.winner)
        return self.xla_has_won


def _best_time(function: Function, state: Any, batch: Any) -> float:
    state = jax.tree.map(jax.numpy.copy, state)
    times: list[float] = []
    while len(times) <= _FEWEST_RUNS or sum(times[1:]) < _SHORTEST_S:  # The first may compile.
        start = time.perf_counter()
        _, state = jax.block_until_ready(function(state, iter([batch])))
        times.append(time.perf_counter() - start)
    return min(times[1:])
