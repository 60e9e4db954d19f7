"""Hands the pure step functions of Keras's JAX back end to an engine."""

import functools
import inspect
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from hasten.base.errors import HastenError
from hasten.base.patching import wrap
from hasten.base.settings import Settings
from hasten.training.choice import Choice
from hasten.training.meter import Steps
from hasten.training.weights import watch_weights

# What the state holds, by its length: in `fit`, `evaluate` and `predict`.
_STATE = {
    4: ("trainable", "non_trainable", "optimizer", "metrics"),
    3: ("trainable", "non_trainable", "metrics"),
    2: ("trainable", "non_trainable"),
}
_compiler = threading.local()


def hook(keras: Any, trainer: Any, settings: Settings) -> str | None:
    """Returns why it could not, if so."""
    original = getattr(trainer, "_make_function", None)
    parameters = list(inspect.signature(original).parameters) if original else []
    if original is None or parameters[1:3] != ["step_function", "out_shardings"]:
        return f"the trainer of Keras {keras.__version__} is not one that this hasten knows"

    def make_function(
        _: Any, model: Any, step_function: Any, *arguments: Any, **options: Any
    ) -> Any:
        choice = Choice(settings, _obstacle(keras, model))
        return JaxSteps(
            model, choice, step_function, lambda step: original(model, step, *arguments, **options)
        )

    wrap(trainer, "_make_function", make_function)
    jax.monitoring.register_event_duration_secs_listener(_note_compiling)
    watch_weights(keras)
    if not keras.config.is_nnx_enabled():
        wrap(keras.Model, "__setattr__", _set_attribute)
    return None


def _set_attribute(original: Any, model: Any, name: str, value: Any) -> None:
    """Keras searches each step's state for layers, which is a third of a small model's step."""
    (object.__setattr__ if name == "_jax_state" else original)(model, name, value)


def _obstacle(keras: Any, model: Any) -> str | None:
    """Why this model's steps have to be left as Keras makes them."""
    obstacles = {
        "the model runs with run_eagerly=True": model.run_eagerly,
        "the model runs with jit_compile=False": not model.jit_compile,
        "the script turned off jax.jit": jax.config.jax_disable_jit,  # type: ignore[attr-defined]
        "the script set a keras.distribution": keras.distribution.distribution() is not None,
        "Keras runs in its NNX mode": keras.config.is_nnx_enabled(),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _note_compiling(event: str, duration_secs: float, **details: Any) -> None:
    if event.endswith("backend_compile_duration"):
        _compiler.finished = time.perf_counter()


class JaxSteps(Steps):
    """`make` is Keras's own way from a pure step to a function of a state and an iterator."""

    def __init__(self, model: Any, choice: Choice, step: Any, make: Callable[[Any], Any]) -> None:
        super().__init__(make(choice.routed(step)), choice.route, 1)
        self._model, self._choice = model, choice
        self._make_stock = functools.partial(make, step)

    def __call__(self, *arguments: Any) -> Any:
        state, iterator = arguments
        batch = next(iterator)
        if self._model.steps_per_execution > 1:
            self.steps_in_call = len(
                batch if isinstance(batch, list) else jax.tree.leaves(batch)[0]
            )
        if self._choice.is_trial_due:
            self.function = self._choice.quicker(self.function, self._make_stock(), state, batch)
        start = time.perf_counter()
        try:
            result = self.function(state, _starting_with(batch, iterator))
        except HastenError:
            # Keras has taken the weights out of the model, and puts back only what it finds here.
            names = (f"{name}_variables" for name in _STATE[len(state)])
            self._model._jax_state = dict(zip(names, state, strict=True))
            self._model.state_sync()
            raise
        self._choice.spend(time.perf_counter() - max(start, self.compiled_at()))
        return result

    def wait_for(self, values: Any) -> None:
        jax.block_until_ready(values)

    def compiled_at(self) -> float:
        return getattr(_compiler, "finished", 0)


def _starting_with(batch: Any, iterator: Iterator[Any]) -> Iterator[Any]:
    return itertools.chain([batch], iterator)
