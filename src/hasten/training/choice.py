"""Chooses the engine for a model's step, and keeps account of what falls back."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from hasten.base.errors import HastenError
from hasten.base.settings import Settings
from hasten.engines.cpu.engine import CpuEngine
from hasten.engines.protocol import Declined, Engine, Prepared
from hasten.engines.xla import XlaEngine
from hasten.training import trial
from hasten.training.journal import Route


class Choice:
    """`obstacle` is a reason to leave the step alone, if there is one."""

    def __init__(self, settings: Settings, obstacle: str | None) -> None:
        self._settings = settings
        self._xla = XlaEngine()
        self._engine: Engine = self._xla
        self._trial: trial.Trial | None = None
        self._may_try = settings.device == "auto" and not settings.strict
        self.route = Route(self._xla.name, self._xla.device)
        has_accelerator = jax.default_backend() != "cpu"
        if settings.device == "xla" or (settings.device == "auto" and has_accelerator):
            return
        try:
            if obstacle or has_accelerator:
                raise Declined(obstacle or "JAX had taken an accelerator before Keras was imported")
            self._use(CpuEngine(settings.isa))
        except Declined as why:
            self._leave(str(why))

    def _use(self, engine: Engine) -> None:
        self._engine = engine
        self.route.engine, self.route.device = engine.name, engine.device

    def _leave(self, reason: str) -> None:
        self._fall_back(f"the whole step, since {reason}", is_forbidden=True)
        self._use(self._xla)

    def _fall_back(self, reason: str, is_forbidden: bool) -> None:
        if is_forbidden and self._settings.strict:
            raise HastenError(
                f"--strict forbids falling back to XLA ({reason}). Leave it out to allow that."
            )
        self.route.note(reason)

    def routed(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """A function for `jax.jit` to trace in place of `step`, once for each shape of batch."""
        if self._engine is self._xla:
            return step

        @functools.wraps(step)
        def on_engine(state: Any, data: Any) -> Any:
            jaxpr, shapes = jax.make_jaxpr(step, return_shape=True)(state, data)
            prepared = self._prepare(jaxpr, _reusable(jaxpr, state))
            results = prepared.run(*jax.tree.leaves((state, data)))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        return on_engine

    def _prepare(self, step: core.ClosedJaxpr, reusable: dict[int, int]) -> Prepared:
        if self._may_try:
            self._may_try, self._trial = False, trial.Trial.of(step, self.route.device)
            if self._trial and self._trial.xla_has_won:
                self._leave(trial.XLA_WON)
        try:
            prepared = self._engine.prepare(step, reusable)
        except Declined as why:
            self._leave(str(why))
        except (HastenError, MemoryError):
            raise
        except Exception as error:  # A fault of ours must not cost the user a run.
            self._leave(f"hasten failed to compile it ({type(error).__name__}: {str(error)[:200]})")
        else:
            for fallback in prepared.fallbacks:
                self._fall_back(fallback.reason, is_forbidden=fallback.is_heavy)
            return prepared
        return self._xla.prepare(step, reusable)

    def spend(self, seconds: float) -> None:
        if self._trial:
            self._trial.spent_s += seconds

    @property
    def is_trial_due(self) -> bool:
        return self._trial is not None and self._engine is not self._xla and self._trial.is_due

    def quicker(
        self, ours: trial.Function, stock: trial.Function, state: Any, batch: Any
    ) -> trial.Function:
        assert self._trial is not None
        if not self._trial.run(ours, stock, state, batch):
            return ours
        self._leave(trial.XLA_WON)
        return stock


def _reusable(step: core.ClosedJaxpr, state: Any) -> dict[int, int]:
    """A step returns its new state last, and each new value may overwrite the old one."""
    count = len(jax.tree.leaves(state))
    first = len(step.out_avals) - count
    if first < 0:
        return {}
    pairs = enumerate(zip(step.in_avals[:count], step.out_avals[first:], strict=True))
    return {
        first + i: i for i, (old, new) in pairs if (old.shape, old.dtype) == (new.shape, new.dtype)
    }
