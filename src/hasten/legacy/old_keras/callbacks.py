"""The old arguments of callbacks, and the old keys of the logs that they read."""

import functools
import re
from typing import Any

import keras
from keras import callbacks
from keras.src.callbacks.monitor_callback import MonitorCallback
from keras.src.utils.python_utils import is_default

from hasten.base.patching import wrap
from hasten.legacy import eras
from hasten.legacy.eras import Meaning
from hasten.legacy.record import applies, is_old, note, script

Logs = dict[str, Any]

_NO_LONGER_NEEDED = {
    "TensorBoard": ("batch_size", "write_grads", "embeddings_layer_names", "embeddings_data"),
    "ProgbarLogger": ("count_mode", "stateful_metrics"),
}
_BATCH_LOSS = Meaning(
    "the loss in a batch's logs is that batch's, not the running mean", eras.UNTIL_2019
)
_EPSILON = Meaning("ReduceLROnPlateau's epsilon= is min_delta=", eras.OLD, is_drastic=True)


def install() -> None:
    for name, keys in _NO_LONGER_NEEDED.items():
        wrap(getattr(callbacks, name), "__init__", functools.partial(_without, keys))
    wrap(callbacks.ModelCheckpoint, "__init__", _checkpoint)
    wrap(callbacks.ReduceLROnPlateau, "__init__", _plateau)
    wrap(MonitorCallback, "_set_monitor_op", _choose_direction)
    callbacks.Callback.model = callbacks.Callback.model.setter(
        lambda callback, model: setattr(callback, "_model", model)
    )


def _without(
    keys: tuple[str, ...], original: Any, callback: Any, /, *arguments: Any, **options: Any
) -> None:
    for key in filter(options.__contains__, keys):
        note(f"{key}= is no longer needed")
        del options[key]
    original(callback, *arguments, **options)


def _plateau(original: Any, callback: Any, /, *arguments: Any, **options: Any) -> None:
    if "epsilon" in options and applies(_EPSILON):
        options["min_delta"] = options.pop("epsilon")
    original(callback, *arguments, **options)


def _checkpoint(
    original: Any, callback: Any, /, filepath: Any, *arguments: Any, period: int = 1, **options: Any
) -> None:
    """`save` and `save_weights` take any name now, so the check of the name is passed by."""
    original(callback, "any.weights.h5", *arguments, **options)
    callback.filepath = str(filepath)
    if period > 1:
        note(f"period= saves every {period} epochs")
        epochs = [0]

        def now_and_then(on_epoch_end: Any, *arguments: Any, **options: Any) -> None:
            epochs[0] += 1
            if epochs[0] % period == 0:
                on_epoch_end(*arguments, **options)

        wrap(callback, "on_epoch_end", now_and_then)


def _choose_direction(original: Any, callback: Any) -> None:
    try:
        original(callback)
    except ValueError:
        if not is_old():
            raise
        callback.mode = (
            "max" if "acc" in callback.monitor or callback.monitor.startswith("fmeasure") else "min"
        )
        original(callback)


def _old_key(key: str) -> str:
    return (
        "lr"
        if key == "learning_rate"
        else re.sub(r"(?<!binary_)(?<!categorical_)accuracy$", "acc", key)
    )


def metrics_names(model: Any) -> list[str]:
    """In the order of what `evaluate` returns."""
    names = [
        each.name
        for metric in model.metrics
        for each in getattr(metric, "metrics", None) or [metric]
    ]
    if "compile_metrics" in names:  # Not built yet.
        given = keras.tree.flatten(model._compile_config.config["metrics"])
        spelled = [
            m if isinstance(m, str) else getattr(m, "name", None) or m.__name__ for m in given
        ]
        names[names.index("compile_metrics") : names.index("compile_metrics") + 1] = spelled
    return list(map(_old_key, names)) if script.era in eras.UNTIL_2019 else names


def with_old_logs(given: Any, fit: dict[str, Any]) -> Any:
    """The script's callbacks and the history see the old keys. The progress bar comes after."""
    if isinstance(given, callbacks.CallbackList):
        return given
    own = keras.tree.flatten(given) if given else []
    for callback in own:
        if not hasattr(callback, "validation_data"):
            callback.validation_data = _validation_data(fit)
    reads_batches = any(
        not is_default(getattr(each, name))
        for each in own
        if not type(each).__module__.startswith("keras")
        or isinstance(each, callbacks.LambdaCallback)
        for name in ("on_batch_end", "on_train_batch_end")
    )
    first = _BatchLogs() if reads_batches else _OldKeys()
    history = (
        [] if any(isinstance(each, callbacks.History) for each in own) else [callbacks.History()]
    )
    last = callbacks.LambdaCallback(on_epoch_end=first.restore)
    if reads_batches:
        last.on_train_batch_end = first.restore
    return [first, *_rate_last(own, first), *history, last]


def _rate_last(own: list[Any], keys: "_OldKeys") -> list[Any]:
    """These two add the rate to the logs, so the old key has to be added after each."""
    adders = (callbacks.LearningRateScheduler, callbacks.ReduceLROnPlateau)
    again = callbacks.LambdaCallback(on_epoch_end=keys.on_epoch_end)
    return [
        each for callback in own for each in [callback, again][: 1 + isinstance(callback, adders)]
    ]


def _validation_data(fit: dict[str, Any]) -> Any:
    data = fit.get("validation_data")
    return keras.tree.flatten(data) if isinstance(data, tuple) else None


class _OldKeys(callbacks.Callback):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._before: Logs = {}

    def _set(self, logs: Logs, key: str, value: Any) -> None:
        self._before.setdefault(key, logs.get(key))
        logs[key] = value

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        has_acc = not script.possible_eras.isdisjoint(eras.UNTIL_2019)
        for key, value in list(logs.items()):
            if (old := _old_key(key)) not in logs and (has_acc or old == "lr"):
                note(f"the logs have {old.removeprefix('val_')} beside {key.removeprefix('val_')}")
                self._set(logs, old, value)

    def restore(self, _: int, logs: Logs) -> None:
        while self._before:
            key, value = self._before.popitem()
            logs.pop(key) if value is None else logs.update({key: value})


class _BatchLogs(_OldKeys):
    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._seen, self._sums = 0.0, Logs()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        seen = float(self.model._loss_tracker.count.numpy())
        size, self._seen = seen - self._seen, seen
        if size and applies(_BATCH_LOSS):
            for key in [key for key in logs if re.search("(loss|acc|accuracy)$", key)]:
                total = logs[key] * seen
                self._set(logs, key, (total - self._sums.get(key, 0)) / size)
                self._sums[key] = total
            self._set(logs, "size", int(size))
            self._set(logs, "batch", batch)
        self.on_epoch_end(batch, logs)
