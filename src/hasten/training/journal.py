"""Counts and times the steps that this process runs."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from hasten.base.report import Record

# Timing a step means waiting for it, so after the first few only one in many is timed.
_FIRST_TIMED = 16
_TIMED_EVERY = 50
_MOST_TIMINGS = 1000


@dataclass
class Route:
    """Where a model's steps run, and what could not run where it was asked to."""

    engine: str
    device: str
    fallbacks: list[str] = field(default_factory=list)
    workers: int = 1
    # Whether the engine multiplies in bf16 although the model is in float32.
    in_bf16: bool = False

    def note(self, reason: str) -> None:
        if reason not in self.fallbacks:
            self.fallbacks.append(reason)


@dataclass
class Tally:
    activity: str
    route: Route
    precision: str
    calls: int = 0
    steps: int = 0
    compile_s: float = 0
    timings: list[float] = field(default_factory=list)
    started: float = field(default_factory=time.time)

    @property
    def wants_timing(self) -> bool:
        return self.calls < _FIRST_TIMED or self.calls % _TIMED_EVERY == 0

    def add_timing(self, step_s: float) -> None:
        self.timings.append(step_s)
        if len(self.timings) > _MOST_TIMINGS:
            del self.timings[::2]

    def record(self, remarks: list[str]) -> Record:
        return Record(
            activity=self.activity,
            engine=self.route.engine,
            device=self.route.device,
            workers=self.route.workers,
            precision="bf16" if self.route.in_bf16 else self.precision,
            steps=self.steps,
            step_ms=round(1000 * statistics.median(self.timings), 4),
            compile_s=round(self.compile_s, 3),
            fallbacks=[*self.route.fallbacks, *remarks],
        )


@dataclass
class Journal:
    """`on_change` is called when a `fit`, an `evaluate` or a `predict` has ended."""

    on_change: Callable[[], None] = lambda: None
    tallies: list[Tally] = field(default_factory=list)
    # What fell back for every model.
    remarks: list[str] = field(default_factory=list)

    def entries(self) -> list[tuple[float, Record]]:
        """Each record, with the time at which its steps began."""
        return [
            (tally.started, tally.record(self.remarks)) for tally in self.tallies if tally.timings
        ]
