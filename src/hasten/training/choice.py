"""Chooses the engine for a model's step. `auto` may change it, once a run is long enough."""

from typing import Any

from hasten.base.settings import Settings
from hasten.engines.cpu.engine import CpuEngine
from hasten.engines.portable.engine import PortableEngine
from hasten.engines.protocol import Declined, Engine
from hasten.engines.xla import XlaEngine, has_accelerator
from hasten.training.checking import check_once
from hasten.training.journal import Route
from hasten.training.progress import Pace, progress_of
from hasten.training.rivals import Rivals
from hasten.training.runners import Job, Runner

# Shorter runs cannot pay even for finding out what a trial would cost.
WORTH_A_THOUGHT_S = 20.0


class Choice:
    """`obstacle` is a reason to leave the step alone, if there is one."""

    def __init__(self, settings: Settings, job: Job, obstacle: str | None) -> None:
        self._settings, self._job = settings, job
        self._has_started = obstacle is not None
        self.pace = Pace()
        name, others = settings.device, []
        if name == "auto":
            name, other = ("xla", "cpu") if has_accelerator() else ("cpu", "xla")
            others = [*settings.portable_gpus, other]
        try:
            if obstacle and name != "xla":
                raise Declined(obstacle)
            self.runner = Runner(job, self._engine(name), is_left_alone=obstacle is not None)
        except Declined as why:
            name, others = "xla", list(settings.portable_gpus)
            self.runner = Runner(job, XlaEngine(), is_left_alone=obstacle is not None)
            self.runner.leave(str(why))
        self._rivals = Rivals(job, name, others, self._engine)
        if obstacle or job.is_strict:
            self._rivals.untried.clear()

    def _engine(self, name: str) -> Engine:
        if name == "cpu":
            return CpuEngine(self._settings.isa)
        return XlaEngine() if name == "xla" else PortableEngine(name)

    def before_step(self, state: Any, batch: Any) -> None:
        rivals = self._rivals
        if not self._has_started:
            self.runner = rivals.remembered(self.runner, state, batch)
            check_once(self.runner, state, self._job.single(batch))
            self._has_started = True  # A device that failed is checked again, if `fit` is.
        elif rivals.untried:
            seconds_left = self.pace.seconds_left(progress_of(self._job.model))
            if seconds_left >= WORTH_A_THOUGHT_S and (
                winner := rivals.quickest(self.runner, state, batch, self.pace.step_s, seconds_left)
            ):
                self.runner, self.pace = winner, Pace()

    @property
    def route(self) -> Route:
        """It says why a GPU is idle, and why XLA on the CPU has taken the place of our kernels."""
        route, verdicts = self.runner.route, self._rivals.verdicts
        names = [*self._settings.portable_gpus, *["xla"] * has_accelerator()]
        names += ["cpu"] * (route.engine == "xla" and not has_accelerator())
        reasons = [f"--device {name} {verdicts[name]}" for name in names if name in verdicts]
        return Route(route.engine, route.device, route.fallbacks + reasons)
