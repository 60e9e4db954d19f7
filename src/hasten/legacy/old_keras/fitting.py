"""The old ways to call `fit`, `evaluate` and `predict`."""

import functools
import inspect
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras.src.legacy.preprocessing import image

from hasten.base.patching import wrap
from hasten.legacy import eras, places
from hasten.legacy.old_keras import compiling, layers, logs, running
from hasten.legacy.record import cannot, is_old, note, script

Options = dict[str, Any]

_RENAMED = {
    "nb_epoch": "epochs",
    "nb_worker": "workers",
    "pickle_safe": "use_multiprocessing",
    "max_q_size": "max_queue_size",
}
_LOADING = ("workers", "use_multiprocessing", "max_queue_size")
_POSITIONS = {
    "fit": "x steps_per_epoch epochs verbose callbacks validation_data validation_steps",
    "evaluate": "x steps max_queue_size workers use_multiprocessing verbose",
    "predict": "x steps max_queue_size workers use_multiprocessing verbose",
}
# Keras 1 counted samples where Keras 2 counts batches.
_SAMPLES = {
    "samples_per_epoch": "steps_per_epoch",
    "nb_val_samples": "validation_steps",
    "val_samples": "steps",
}


def install() -> None:
    for name in _POSITIONS:
        wrap(keras.Model, name, functools.partial(_run, name))
        setattr(keras.Model, f"{name}_generator", functools.partialmethod(_from_generator, name))
    for name in ("train", "test", "predict"):
        wrap(keras.Model, f"{name}_on_batch", functools.partial(_run_batch, name))
    keras.Model.predict_classes = _predict_classes
    # Other libraries take a `predict_proba` for a classifier's, so only the script finds it.
    keras.Model.predict_proba = property(_predict_proba, layers.setter("predict_proba"))
    image.Iterator.next = lambda batches: next(batches)
    wrap(keras.Model, "_flatten_metrics_in_order", _in_the_old_order)
    names = keras.Model.metrics_names
    keras.Model.metrics_names = property(
        lambda model: logs.metrics_names(model) if is_old() else names.fget(model)
    )


def _in_the_old_order(original: Any, model: Any, values: dict[str, Any]) -> Any:
    if not is_old() or len(values) == 1:
        return original(model, values)
    keys = dict.fromkeys([*logs.todays_keys(model), *sorted(values)])
    return [values[key] for key in keys if key in values]


def _from_generator(model: Any, name: str, *arguments: Any, **options: Any) -> Any:
    note(f"{name}_generator is {name}")
    options |= dict(zip(_POSITIONS[name].split(), arguments, strict=False))
    options["x"] = options.pop("generator") if "generator" in options else options["x"]
    for old in options.keys() & _SAMPLES.keys():
        source = options["validation_data" if old == "nb_val_samples" else "x"]
        if not hasattr(source, "batch_size"):
            raise cannot(f"{old}= with a plain generator", f"Give {_SAMPLES[old]}=, in batches")
        note(f"{old}= is {_SAMPLES[old]}=, in batches")
        options[_SAMPLES[old]] = options.pop(old) / source.batch_size
    if name == "evaluate":
        options.setdefault("verbose", 0)
    return getattr(model, name)(**options)


def _run(name: str, original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
    if places.is_called_by_script():
        known = list(inspect.signature(original).parameters)[1:]
        if len(arguments) <= len(known) and options.keys().isdisjoint(known[: len(arguments)]):
            options, arguments = dict(zip(known, arguments, strict=False)) | options, ()
            _modernize(options)
            _modernize_data(model, options)
            if is_old():
                _as_it_was(name, options)
    return _stepping(name == "fit", original, model, *arguments, **options)


def _run_batch(name: str, original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
    if not options.pop("reset_metrics", True):
        raise cannot("reset_metrics=False", "Average the values that it returns")
    return _stepping(name == "train", original, model, *map(_as_array, arguments), **options)


def _stepping(trains: bool, original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
    with compiling.as_compiled(model) if trains else nullcontext(), running.steps_of(model):
        return original(model, *arguments, **options)


def _modernize(options: Options) -> None:
    """What Keras 3 would refuse."""
    for old in options.keys() & _RENAMED.keys():
        note(f"{old}= is {_RENAMED[old]}=")
        options[_RENAMED[old]] = options.pop(old)
    for key in filter(options.__contains__, _LOADING):
        value = options.pop(key)
        if isinstance(options.get("x"), keras.utils.PyDataset):
            note(f"{key}= is set on the dataset")
            setattr(options["x"], key, value)
    for key in ("steps_per_epoch", "validation_steps", "steps"):
        if isinstance(options.get(key), float | np.floating):
            note(f"{key}= is rounded up")
            options[key] = math.ceil(options[key])
    if isinstance(options.get("class_weight"), list | np.ndarray | str):
        note("class_weight= is ignored, as it was, since it is not a dictionary")
        del options["class_weight"]


def _modernize_data(model: Any, options: Options) -> None:
    for key in options.keys() & {"x", "y", "sample_weight", "validation_data"}:
        data = options[key]
        if inspect.isfunction(data):
            note("the dataset is what the function returns")
            options[key] = data()
        elif isinstance(data, zip | map):
            options[key] = (batch for batch in data)
        elif key != "validation_data":
            options[key] = _as_array(_stacked(model, key, data))
        elif isinstance(data, tuple | list):
            options[key] = type(data)(map(_as_array, data))


def _stacked(model: Any, key: str, data: Any) -> Any:
    """Several arrays for one input or one output were its samples."""
    if not (is_old() and isinstance(data, list) and data[1:] and isinstance(data[0], np.ndarray)):
        return data
    if len(getattr(model, "inputs" if key == "x" else "outputs", None) or ()) != 1:
        return data
    note("a list of samples is an array")
    return np.array(data)


def _as_array(data: Any) -> Any:
    """A list of plain numbers or strings, at any depth, and not one of arrays."""
    if is_old() and isinstance(data, np.ndarray) and data.dtype.kind == "U":
        return data.astype(object)
    first = data
    while isinstance(first, list) and first:
        first = first[0]
    if first is data or not np.isscalar(first):
        return data
    note("a list of values is an array")
    return np.array(data, object if isinstance(first, str) else None)


def _as_it_was(name: str, options: Options) -> None:
    if name == "predict":
        options.setdefault("verbose", 0)
    if isinstance(options.get("validation_data"), list):
        options["validation_data"] = tuple(options["validation_data"])
    if isinstance(options.get("x"), keras.utils.PyDataset | Iterator):
        options["x"] = _as_it_was_read(
            options["x"], options.get("steps_per_epoch"), options.get("shuffle", name == "fit")
        )
    if name == "fit" and inspect.isgenerator(options.get("x")):
        options["shuffle"] = False  # It was ignored without a warning.
    if name == "fit":
        options["callbacks"] = logs.with_old_logs(options.get("callbacks"), options)


def _as_it_was_read(source: Any, steps: int | None, shuffle: bool) -> Any:
    if not steps:
        return source
    if inspect.isgenerator(source):
        return (tuple(b) if isinstance(b, list) and len(b) in (2, 3) else b for b in source)
    if not isinstance(source, keras.utils.PyDataset) or steps == len(source):
        return source
    if script.era not in eras.KERAS_2 and steps > len(source):
        return source
    note("the dataset starts again when it runs out, in place of a short epoch")
    return _endless(source, shuffle)


def _endless(source: Any, shuffle: bool) -> Iterator[Any]:
    while True:
        for number in (np.random.permutation if shuffle else range)(len(source)):
            yield source[int(number)]
        source.on_epoch_end()


def _predict_classes(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
    note("predict_classes is the likeliest class of predict")
    scores = model.predict(x, batch_size=batch_size, verbose=verbose)
    return scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype("int32")


def _predict_proba(model: Any) -> Any:
    if "predict_proba" in vars(model):
        return vars(model)["predict_proba"]
    if not places.is_called_by_script():
        raise AttributeError("predict_proba")
    note("predict_proba is predict")
    return functools.partial(model.predict, verbose=0)
