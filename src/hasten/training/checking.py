"""Compares the first step on a new device with XLA's on the CPU. Drivers have been wrong before."""

import contextlib
from typing import Any

import jax
import numpy as np
from jax.extend import core

from hasten.base.cache import Cache
from hasten.base.errors import HastenError
from hasten.engines.jaxprs import multiplications
from hasten.training.runners import Runner

# Accelerators multiply with 8 or 10 bits by default. A nudge of that size to the state shows how
# far each result may stray for that reason alone: Adam makes a whole step of any gradient's noise.
_NUDGE = 2e-3
_TIMES_THE_NUDGE = 3
_SHARE_OF_A_CHANGE = 0.05
# A batch for a large GPU would take the CPU minutes and all its memory, so it is cut short.
_MOST_MULTIPLICATIONS = 2e10


class WrongDevice(HastenError):
    pass


def check_once(runner: Runner, state: Any, batch: Any) -> None:
    """`state` is left as it is. Raises `WrongDevice`."""
    if runner.engine.identity is None or Cache.of_user().get(_key(runner)):
        return
    step, _ = runner.job.traced(state, batch)
    # Side effects would happen three times more, and a user may have kept JAX off the CPU.
    if step.effects or "cpu" not in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
        return
    state, batch = jax.tree.map(np.array, (state, batch))
    if (share := _MOST_MULTIPLICATIONS / max(1, multiplications(step.eqns))) < 1:
        with contextlib.suppress(ValueError, TypeError):  # The model may insist on its batch size.
            fewer = jax.tree.map(lambda each: each[: max(2, int(len(each) * share))], batch)
            step, batch = runner.job.traced(state, fewer)[0], fewer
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
