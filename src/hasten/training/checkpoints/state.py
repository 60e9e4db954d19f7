"""Takes all that the next step depends on out of Keras, and puts it back."""

import contextlib
import json
import os
import random
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from hasten.training.checkpoints.archive import encode

# Settings that differ between runs of one script, or that do not make it another model.
_INCIDENTAL = ("name", "seed", "dtype", "function")


def _variables(model: Any) -> list[Any]:
    own = [*model.trainable_variables, *model.non_trainable_variables]
    return [*own, *model.optimizer.variables, *model.metrics_variables]


def outline_of(model: Any) -> dict[str, Any]:
    """What has to be the same for a checkpoint to belong to this model."""
    return {
        "layers": [_settings(layer) for layer in model._flatten_layers(include_self=False)],
        "optimizer": type(model.optimizer).__name__,
        "variables": [f"{each.dtype}{tuple(each.shape)}" for each in _variables(model)],
    }


def _settings(layer: Any) -> dict[str, Any]:
    settings = {"class": type(layer).__name__}
    with contextlib.suppress(Exception):  # A script's own layer need not have a configuration.
        for key, value in layer.get_config().items():
            if isinstance(value, int | float | str) and key not in _INCIDENTAL:
                settings[key] = str(value)
    return settings


def difference(stored: dict[str, Any], outline: dict[str, Any]) -> str | None:
    """A later Keras may give a layer more settings, so only those in both are compared."""
    for number, (old, new) in enumerate(zip(stored["layers"], outline["layers"], strict=False), 1):
        for key in (key for key in old if key in new and old[key] != new[key]):
            return f"its layer {number} has {key} {old[key]}, not {new[key]}"
    if len(stored["layers"]) != len(outline["layers"]):
        return f"it has {len(stored['layers'])} layers, not {len(outline['layers'])}"
    if stored["optimizer"] != outline["optimizer"]:
        return f"its optimizer is {stored['optimizer']}, not {outline['optimizer']}"
    if stored["variables"] != outline["variables"]:
        return "its weights or metrics have other shapes"
    return None


class State:
    """Made before the callbacks have begun, so as to tell their state from their settings."""

    def __init__(self, model: Any, callbacks: list[Any]) -> None:
        self._model = model
        # A bar comes and goes with `verbose`, and has nothing to remember.
        self._callbacks = [c for c in callbacks if not isinstance(c, keras.callbacks.ProgbarLogger)]
        self._settings = [_marks(callback) for callback in self._callbacks]

    def take(self) -> dict[str, Any]:
        self._model.state_sync()
        generator = global_state.get_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR)
        return {
            "variables": [np.asarray(each.value) for each in _variables(self._model)],
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "keras": generator and np.asarray(generator.state.value),
            "callbacks": list(map(_changes, self._callbacks, self._settings)),
        }

    def put_back(self, state: dict[str, Any]) -> None:
        for variable, array in zip(_variables(self._model), state["variables"], strict=True):
            variable.assign(array)
        if state["keras"] is not None:
            seed_generator.global_seed_generator().state.assign(state["keras"])
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        for callback, stored in self._paired(state):
            for name, value in stored["attributes"].items():
                # The script may hold the same list, and a callback may rely on a kind of dict.
                if isinstance(now := getattr(callback, name, None), list) and type(value) is list:
                    now[:] = value
                elif isinstance(now, dict) and type(value) is dict:
                    now.clear()
                    now.update(value)
                else:
                    vars(callback)[name] = value.copy() if type(value) in (list, dict) else value

    def continue_logs(self, state: dict[str, Any]) -> None:
        """Before the callbacks begin. Rows from after the checkpoint will be written again."""
        for callback, stored in self._paired(state):
            if stored["log_bytes"] and Path(callback.filename).is_file():
                size = Path(callback.filename).stat().st_size
                os.truncate(callback.filename, min(size, stored["log_bytes"]))
                callback.append = True

    def _paired(self, state: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        """Callbacks may have been added to the script, or taken out."""
        left, pairs = list(state["callbacks"]), []
        for callback in self._callbacks:
            names = [stored["class"] for stored in left]
            if type(callback).__name__ in names:
                pairs.append((callback, left.pop(names.index(type(callback).__name__))))
        return pairs


def _marks(callback: Any) -> dict[str, int]:
    """A checksum for each attribute that is plain data."""
    marks = {}
    for name, value in vars(callback).items():
        arrays: list[Any] = []
        with contextlib.suppress(TypeError, RecursionError):
            marks[name] = zlib.crc32(json.dumps(encode(value, arrays)).encode())
            for array in arrays:
                marks[name] = zlib.crc32(array.tobytes(), marks[name])
    return marks


def _changes(callback: Any, before: dict[str, int]) -> dict[str, Any]:
    changed = {name for name, mark in _marks(callback).items() if mark != before.get(name)}
    if hasattr(callback, "monitor_op"):  # It turns that setting's sign when it is first called.
        changed.discard("min_delta")
    log_bytes = 0
    if isinstance(callback, keras.callbacks.CSVLogger):
        changed = set()
        with contextlib.suppress(OSError):
            log_bytes = Path(callback.filename).stat().st_size
    return {
        "class": type(callback).__name__,
        "attributes": {name: vars(callback)[name] for name in sorted(changed)},
        "log_bytes": log_bytes,
    }
