"""The old arguments of `compile`, and what it used to fix for good."""

import contextlib
import inspect
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import keras

from hasten.base.patching import wrap
from hasten.legacy import eras
from hasten.legacy.eras import Meaning
from hasten.legacy.names.tables import LOSS_NAMES
from hasten.legacy.old_keras import added_losses, update_rules
from hasten.legacy.reading import traits
from hasten.legacy.record import applies, cannot, is_old, note, script

_COMPILED_FLAGS = Meaning(
    "a model trains the layers that were trainable when it was compiled", eras.OLD, is_drastic=True
)
_EVERY_OUTPUT = Meaning("each metric is taken on every output", eras.OLD)
_ZERO_WEIGHTS = Meaning("samples of weight zero are left out of the mean", eras.KERAS_2)
_WEIGHTED_MEAN = Meaning("the loss is divided by the sum of the sample weights", frozenset({"tf1"}))
_NO_LONGER_NEEDED = (
    "sample_weight_mode",
    "class_mode",
    "experimental_run_tf_function",
    "options",
    "run_metadata",
)


def install() -> None:
    # Keras loads a model without compiling it if its `compile` is any other than the trainer's.
    wrap(next(c for c in keras.Model.__mro__ if "compile" in vars(c)), "compile", _compile)
    wrap(keras.Model, "compute_loss", _compute_loss)


def _compile(original: Any, model: Any, /, *arguments: Any, **options: Any) -> None:
    names = list(inspect.signature(original).parameters)[1:]
    if len(arguments) > 2 and not _is_numbers(arguments[2]):
        note("compile's third argument is metrics=")
        names[2:] = "metrics", "loss_weights", "sample_weight_mode", "weighted_metrics"
    options |= dict(zip(names, arguments, strict=False))
    for key in filter(options.__contains__, _NO_LONGER_NEEDED):
        note(f"{key}= is no longer needed")
        del options[key]
    if options.pop("target_tensors", None) is not None:
        raise cannot("target_tensors=", "Pass the targets to fit")
    _group_no_steps(options)
    for key in options.keys() & {"loss", "metrics", "weighted_metrics"}:
        if any(_todays_name(each) is not each for each in keras.tree.flatten(options[key])):
            options[key] = keras.tree.map_structure(_todays_name, options[key])
        if key != "loss":
            options[key] = _for_each_output(model, options[key])
    added_losses.connect(model, options)
    original(model, **options)
    # Keras would save the layers in a list or a dictionary under that attribute's name.
    vars(model)["_when_compiled"] = SimpleNamespace(flags=_flags(model))
    # Tells the padding of short batches that added rows would change `_rescaled`.
    vars(model)["_weights_mix_rows"] = script.era in _ZERO_WEIGHTS.eras | _WEIGHTED_MEAN.eras


def _is_numbers(value: Any) -> bool:
    return not any(isinstance(each, str) or callable(each) for each in keras.tree.flatten(value))


def _group_no_steps(options: dict[str, Any]) -> None:
    """Keras 3 runs an epoch on to the next multiple of this, where TensorFlow 2 stopped in time."""
    is_needless = is_old() or traits.TPU_STRATEGY in script.traits
    for key in ("experimental_steps_per_execution", *["steps_per_execution"] * is_needless):
        if options.pop(key, None) not in (None, 1):
            note(f"{key}= is left out, so that each epoch ends on its last step")


def _todays_name(name: Any) -> Any:
    if not isinstance(name, str) or name not in LOSS_NAMES:
        return name
    with contextlib.suppress(ValueError):
        return keras.losses.get(name) and name
    note(f"{name!r} is {LOSS_NAMES[name]!r}")
    return LOSS_NAMES[name]


def _for_each_output(model: Any, metrics: Any) -> Any:
    count = len(getattr(model, "output_names", None) or ())
    if count < 2 or not isinstance(metrics, list) or any(map(keras.tree.is_nested, metrics)):
        return metrics
    if not metrics or (len(metrics) == count and not applies(_EVERY_OUTPUT)):
        return metrics or None
    note(_EVERY_OUTPUT.text)

    def copy(metric: Any) -> Any:
        return (
            metric.from_config(metric.get_config()) if isinstance(metric, keras.Metric) else metric
        )

    return [list(map(copy, metrics)) for _ in range(count)]


def _compute_loss(
    original: Any,
    model: Any,
    x: Any = None,
    y: Any = None,
    y_pred: Any = None,
    sample_weight: Any = None,
    training: bool = True,
) -> Any:
    if sample_weight is not None:
        sample_weight = keras.tree.map_structure(_rescaled, sample_weight)
    return original(model, x, y, y_pred, sample_weight, training)


def _rescaled(weights: Any) -> Any:
    ops = keras.ops
    if weights is not None and applies(_ZERO_WEIGHTS):
        return weights / ops.mean(ops.cast(ops.not_equal(weights, 0), keras.backend.floatx()))
    if weights is not None and applies(_WEIGHTED_MEAN):
        return ops.divide_no_nan(weights, ops.mean(weights))
    return weights


def _flags(model: Any) -> list[tuple[Any, bool]]:
    layers = model._flatten_layers()
    return [
        (each, each._trainable) for layer in layers for each in (layer, *layer._trainable_variables)
    ]


@contextlib.contextmanager
def as_compiled(model: Any) -> Iterator[None]:
    """For training. GANs freeze a compiled model, and give two models one optimizer."""
    changed = [
        (each, flag)
        for each, flag in getattr(vars(model).get("_when_compiled"), "flags", ())
        if each._trainable != flag
    ]
    if changed and not applies(_COMPILED_FLAGS):
        changed = []
    for each, flag in changed:
        each._trainable = flag
    try:
        _own_optimizer(model)
        yield
    finally:
        for each, flag in changed:
            each._trainable = not flag


def _own_optimizer(model: Any) -> None:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None or type(model).train_step is not keras.Model.train_step:
        return
    is_shared = vars(optimizer).setdefault("_owner", id(model)) != id(model)
    if not optimizer.built or not (is_shared or is_old()):
        return
    if set(map(id, optimizer._trainable_variables)) != set(map(id, model.trainable_variables)):
        note(update_rules.TWO_SETS)
        model.optimizer, model.train_function = update_rules.sibling(optimizer), None
