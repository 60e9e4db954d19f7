"""Compares the first step on a new device with XLA's on the CPU. Drivers have been wrong before."""

from typing import Any

import jax
import numpy as np
from jax.extend import core

from hasten.base.cache import Cache
from hasten.base.errors import HastenError
from hasten.training.runners import Runner

# Accelerators multiply with 8 or 10 bits by default. A nudge of that size to the state shows how
# far each result may stray for that reason alone: Adam makes a whole step of any gradient's noise.
_NUDGE = 2e-3
_TIMES_THE_NUDGE = 3
_SHARE_OF_A_CHANGE = 0.05


class WrongDevice(HastenError):
    pass


def check_once(runner: Runner, state: Any, batch: Any) -> None:
    """`state` is left as it is. Raises `WrongDevice`."""
    if runner.engine.identity is None or Cache.of_user().get(_key(runner)):
        return
    state, batch = jax.tree.map(np.array, (state, batch))
    step, _ = runner.job.traced(state, batch)
    if step.effects:  # They would happen three times more.
        return
    actual = _changes(runner.once(jax.tree.map(np.array, state), batch), state)
    if runner.route.engine != runner.engine.name:
        return
    expected, nudged = (_on_the_cpu(step, each, batch) for each in (state, _nudged(state)))
    wrong = sum(map(_is_wrong, actual, expected, nudged))
    if wrong:
        raise WrongDevice(
            f"{runner.engine.device} computes wrongly: {wrong} of the {len(actual)} results of its "
            "first step differ from XLA's on the CPU. Update its driver, or pass --device cpu."
        )
    Cache.of_user().put(_key(runner), b"right")


def _key(runner: Runner) -> str:
    """Training uses kernels that the other steps do not."""
    return f"checked {runner.engine.identity} {runner.job.step.__name__ == 'train_step'}"


def _on_the_cpu(step: core.ClosedJaxpr, state: Any, batch: Any) -> list[Any]:
    leaves = jax.device_put(jax.tree.leaves((state, batch)), jax.devices("cpu")[0])
    return _changes(jax.jit(core.jaxpr_as_fun(step))(*leaves), state)


def _changes(results: Any, state: Any) -> list[Any]:
    """The outputs, then what was added to each part of the state."""
    after, before = (
        [np.asarray(each, float) for each in jax.tree.leaves(results)],
        jax.tree.leaves(state),
    )
    first = len(after) - len(before)
    with np.errstate(invalid="ignore"):
        return after[:first] + [new - old for new, old in zip(after[first:], before, strict=True)]


def _nudged(state: Any) -> Any:
    random = np.random.default_rng(0)

    def nudge(array: Any) -> Any:
        if array.dtype.kind != "f":
            return array
        return (array * random.normal(1, _NUDGE, array.shape)).astype(array.dtype)

    return jax.tree.map(nudge, state)


def _is_wrong(actual: Any, expected: Any, nudged: Any) -> bool:
    if not (np.isfinite(expected).all() and np.isfinite(nudged).all()):
        return False
    norm = np.linalg.norm
    allowed = _SHARE_OF_A_CHANGE * norm(expected) + _TIMES_THE_NUDGE * norm(nudged - expected)
    return not norm(actual - expected) <= allowed + 1e-7 * np.sqrt(expected.size)
