"""The old arguments and defaults of Keras's optimizers."""

import collections
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import optimizers

from hasten.base.patching import wrap
from hasten.legacy import eras, packages
from hasten.legacy.eras import Meaning
from hasten.legacy.old_keras import running
from hasten.legacy.old_keras import update_rules as rules
from hasten.legacy.record import TieError, applies, cannot, is_old, note

Options = dict[str, Any]

# What came after the rate, by position, where that has changed.
_POSITIONS = {
    "SGD": "momentum decay nesterov",
    "RMSprop": "rho epsilon decay",
    "Adagrad": "epsilon decay",
    "Adadelta": "rho epsilon decay",
    "Adam": "beta_1 beta_2 epsilon decay amsgrad",
    "Adamax": "beta_1 beta_2 epsilon decay",
    "Nadam": "beta_1 beta_2 epsilon schedule_decay",
}
_DEFAULTS = {
    "Adadelta": {"learning_rate": 1.0},
    "Adagrad": {"learning_rate": 0.01, "initial_accumulator_value": 0.0},
    "Adamax": {"learning_rate": 0.002},
    "Nadam": {"learning_rate": 0.002},
}
_DECAY = Meaning("decay=d divides the rate by 1 + d * step", eras.OLD, is_drastic=True)
_GLOBAL_NORM = Meaning("clipnorm is one norm over all gradients", eras.KERAS_2)
_OUTSIDE_ROOT = Meaning("the optimizer adds epsilon after the square root", eras.OLD)
_FLOAT_STEP = Meaning("a schedule gets its step as a float", eras.OLD)
_SCHEDULE = Meaning("Nadam's momentum follows schedule_decay", eras.OLD)

_is_plain = contextvars.ContextVar("is_plain", default=False)


@contextlib.contextmanager
def as_today() -> Iterator[None]:
    """Optimizers made in here have no old meanings."""
    token = _is_plain.set(True)
    try:
        yield
    finally:
        _is_plain.reset(token)


def install() -> None:
    for kind in _POSITIONS:
        wrap(getattr(optimizers, kind), "__init__", functools.partial(_construct, kind))
    for name in ("AdamW", "Ftrl"):
        wrap(getattr(optimizers, name), "__init__", _construct_later_kind)
    optimizers.Optimizer.lr = property(_rate, _set_rate)
    optimizers.Optimizer.get_weights = lambda self: [each.numpy() for each in self.variables]
    optimizers.Optimizer.minimize = _minimize
    wrap(optimizers.Optimizer, "apply_gradients", _apply_gradients)
    wrap(optimizers.Optimizer, "_get_current_learning_rate", _current_rate)


def _minimize(optimizer: Any, loss: Any, var_list: Any, tape: Any = None) -> None:
    if keras.backend.backend() != "tensorflow":
        raise TieError.here("tensorflow", "an optimizer's minimize")
    note("minimize is a GradientTape and apply_gradients")
    if tape is None:
        with packages.required("tensorflow", "minimize").GradientTape() as tape:
            loss = loss()
    variables = var_list() if callable(var_list) else var_list
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))


def _apply_gradients(
    original: Any, optimizer: Any, /, grads_and_vars: Any, *arguments: Any, **options: Any
) -> Any:
    """An optimizer used to take on new variables at any time."""
    if is_old() and optimizer.built:
        grads_and_vars = list(grads_and_vars)
        keys = frozenset(optimizer._var_key(variable) for _, variable in grads_and_vars)
        if keys.isdisjoint(optimizer._trainable_variables_indices):
            note(rules.TWO_SETS)
            siblings = vars(optimizer).setdefault("_siblings", collections.UserDict())  # Not saved.
            optimizer = siblings[keys] = siblings.get(keys) or rules.sibling(optimizer)
    return original(optimizer, grads_and_vars, *arguments, **options)


def _current_rate(original: Any, optimizer: Any) -> Any:
    schedule = optimizer._learning_rate
    is_schedule = isinstance(schedule, optimizers.schedules.LearningRateSchedule)
    if is_schedule and not type(schedule).__module__.startswith("keras.") and applies(_FLOAT_STEP):
        return schedule(keras.ops.cast(optimizer.iterations, "float32"))
    return original(optimizer)


def _rate(optimizer: Any) -> Any:
    running.sync()
    return vars(optimizer).get("lr", optimizer.learning_rate)


def _set_rate(optimizer: Any, rate: Any) -> None:
    meaning = Meaning("setting optimizer.lr sets the rate", eras.OLD, is_drastic=True)
    if type(optimizer).__module__.startswith("keras") and applies(meaning):
        running.sync()
        optimizer.learning_rate = rate
    else:
        vars(optimizer)["lr"] = rate


def _construct_later_kind(
    original: Any, optimizer: Any, /, *arguments: Any, **options: Any
) -> None:
    _modernize(options)
    with as_today():
        original(optimizer, *arguments, **options)


def _construct(
    kind: str, original: Any, optimizer: Any, /, *arguments: Any, **options: Any
) -> None:
    """Also for the optimizers that Keras makes from a name or from a file."""
    if _is_plain.get():
        return original(optimizer, *arguments, **options)  # type: ignore[no-any-return]
    if hasattr(optimizer, "get_updates"):
        raise cannot("an optimizer with get_updates", "Write its rule as update_step")
    options = _by_keyword(kind, original, arguments) | options
    _modernize(options)
    unset = {key: value for key, value in _DEFAULTS.get(kind, {}).items() if key not in options}
    defaults = ", ".join(f"{key}={value}" for key, value in unset.items())
    if unset and applies(
        Meaning(
            f"{kind} has {defaults}",
            eras.UNTIL_2018,
            kind.startswith("Adad") or "=0.01" in defaults,
        )
    ):
        options |= unset
    if options.get("clipnorm") and applies(_GLOBAL_NORM):
        options["global_clipnorm"] = options.pop("clipnorm")
    if options.get("clipvalue") and (options.get("clipnorm") or options.get("global_clipnorm")):
        raise cannot("clipping by norm and by value at once", "Keep one of them")
    is_stock = type(optimizer).update_step is getattr(optimizers, kind).update_step
    chosen = list(_old_rules(kind, options)) if is_stock else []
    if is_old():  # Callbacks read these to print the rate.
        decay = np.float32(options.get("decay") or 0)
        vars(optimizer).update(decay=decay, initial_decay=decay)
    if not options.get("decay"):
        options.pop("decay", None)
    elif applies(_DECAY):
        chosen.append(rules.decaying(options.pop("decay")))
    original(optimizer, **options)
    for rule in chosen:
        rules.adopt(optimizer, rule)
    return None


def _by_keyword(kind: str, original: Any, arguments: tuple[Any, ...]) -> Options:
    today = list(inspect.signature(original).parameters)[1:]
    old = ["learning_rate", *_POSITIONS[kind].split()]
    given = range(min(len(arguments), len(old)))
    if changed := [f"{old[i]}=" for i in given if old[i] != today[i]]:
        text = f"{kind}'s arguments by position end with {', '.join(changed)}"
        if len(arguments) <= len(old) and applies(Meaning(text, eras.UNTIL_2018, is_drastic=True)):
            return dict(zip(old, arguments, strict=False))
    return dict(zip(today, arguments, strict=False))


def _modernize(options: Options) -> None:
    """What Keras 3 would refuse."""
    if "lr" in options:
        note("lr= is learning_rate=")
        options["learning_rate"] = options.pop("lr")
    if "epsilon" in options and options["epsilon"] is None:
        note("epsilon=None is 1e-7")
        options["epsilon"] = keras.backend.epsilon()
    for key in options.keys() & {"learning_rate", "momentum"}:
        if isinstance(options[key], int) or getattr(options[key], "shape", None) == ():
            options[key] = float(options[key])


def _old_rules(kind: str, options: Options) -> Iterator[rules.Rule]:
    if kind == "RMSprop" and not options.get("momentum") and applies(_OUTSIDE_ROOT):
        yield rules.rmsprop_with_epsilon_outside
    elif kind == "Adagrad" and applies(_OUTSIDE_ROOT):
        yield rules.adagrad_with_epsilon_outside
    elif kind == "Nadam" and (applies(_SCHEDULE) or "schedule_decay" in options):
        yield rules.nadam_with_schedule(options.pop("schedule_decay", 0.004))
