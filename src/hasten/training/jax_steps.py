"""The function that Keras's JAX back end calls for each step."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from hasten.base.errors import HastenError
from hasten.training.choice import Choice
from hasten.training.grouping import Grouping
from hasten.training.journal import Route
from hasten.training.meter import Steps
from hasten.training.progress import Progress, note_group, progress_of
from hasten.training.runners import Job
from hasten.training.team.agreeing import agreed_batch, agreed_state
from hasten.training.team.meetings import Team, team_here

# What the state holds, by its length: in `fit`, `evaluate` and `predict`.
_STATE = {
    4: ("trainable", "non_trainable", "optimizer", "metrics"),
    3: ("trainable", "non_trainable", "metrics"),
    2: ("trainable", "non_trainable"),
}
_compiler = threading.local()


@functools.cache
def watch_compiling() -> None:
    def note(event: str, duration_secs: float, **details: Any) -> None:
        if event.endswith("backend_compile_duration"):
            _compiler.finished = time.perf_counter()

    jax.monitoring.register_event_duration_secs_listener(note)


class JaxSteps(Steps):
    """`choose` makes the choice of engine, for this process alone or for a team."""

    def __init__(self, job: Job, choose: Callable[[Team | None], Choice]) -> None:
        self._job, self._choose = job, functools.cache(choose)
        self._choice = self._choose(team_here())
        super().__init__(job.step, self._choice.route, 1)
        self._grouping = functools.cache(Grouping)

    def current_route(self) -> Route:
        return self._choice.route

    def __call__(self, *arguments: Any) -> Any:
        state, iterator = arguments
        model = self._job.model
        progress = progress_of(model) if len(state) == 4 else None
        try:
            result = self._run(state, iterator, progress)
        except HastenError:
            # Keras has taken the weights out of the model, and puts back only what it finds here.
            names = (f"{name}_variables" for name in _STATE[len(state)])
            model._jax_state = dict(zip(names, state, strict=True))
            model.state_sync()
            raise
        if progress:
            progress.step += self.steps_in_call
        self._choice.pace.steps += self.steps_in_call
        return result

    def _run(self, state: Any, iterator: Iterator[Any], progress: Progress | None) -> Any:
        self._choice = self._choose(team := team_here())
        start = time.perf_counter()
        batch = next(iterator, None) if team else next(iterator)
        self.drawing_s = time.perf_counter() - start
        if team:
            batch = agreed_batch(team, state, batch, self._choice.runner.route.note)
            if not (progress.step if progress else self._choice.pace.steps):
                state = agreed_state(team, state)
        self._choice.before_step(state, batch)
        runner, self.steps_in_call = self._choice.runner, 1
        if self._job.model.steps_per_execution > 1:
            self.steps_in_call = len(
                batch if isinstance(batch, list) else jax.tree.leaves(batch)[0]
            )
        elif progress and (group := self._grouping(runner)).applies(
            batch, progress, self._choice.pace
        ):
            self.steps_in_call, result = group.run(state, batch, iterator, progress.left_in_epoch)
            note_group(self.steps_in_call)
            return result
        return runner(state, batch)

    def note_timing(self, step_s: float) -> None:
        self._choice.pace.timings.append(step_s)

    def wait_for(self, values: Any) -> None:
        jax.block_until_ready(values)

    def compiled_at(self) -> float:
        return max(getattr(_compiler, "finished", 0), self._choice.runner.compiled_at)
