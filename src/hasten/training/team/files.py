"""Has Keras write each of its files once, and in time for every worker to read it."""

import collections
import functools
import json
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from hasten.base.patching import wrap
from hasten.training.team.meetings import FOR_EVER_S, Team, team_here

_LOGGERS = ("CSVLogger", "RemoteMonitor", "TensorBoard")
# How often each file has been written since the last meeting.
_writes: collections.Counter[tuple[int, str]] = collections.Counter()


def write_once(keras: Any, team: Team) -> None:
    for name in ("save", "save_weights", "export"):
        wrap(keras.Model, name, _saving)
    wrap(keras.saving, "save_weights", _saving)
    wrap(keras.saving, "save_model", _saving)
    wrap(keras.models, "save_model", _saving)
    wrap(keras.callbacks.BackupAndRestore, "_save_model", _backing_up)
    wrap(keras.callbacks.BackupAndRestore, "on_train_end", _backing_up)
    for logger in (getattr(keras.callbacks, name) for name in _LOGGERS if team.rank):
        logger.set_model = keras.callbacks.Callback.set_model
        for name in [name for name in vars(logger) if name.startswith("on_")]:
            wrap(logger, name, lambda *_, **__: None)


def _saving(original: Any, model: Any, filepath: Any, *arguments: Any, **options: Any) -> Any:
    write = functools.partial(original, model, filepath, *arguments, **options)
    return _once(filepath, write) if isinstance(filepath, str | os.PathLike) else write()


def _backing_up(original: Any, callback: Any, *arguments: Any, **options: Any) -> Any:
    return _once(callback._weights_path, lambda: original(callback, *arguments, **options))


def _once(path: Any, write: Callable[[], Any]) -> Any:
    """The first worker to get here writes, so a script may well save on one worker alone.

    Where that file is not to be seen, the first worker of each other host writes it too.
    """
    team = team_here()
    if team is None or team.pulse.is_saving:
        return write()
    name = os.fspath(path) if "://" in os.fspath(path) else os.path.realpath(path)
    _writes[team.pulse.meetings, name] += 1
    key = f"hasten/{team.pulse.meetings}/{_writes[team.pulse.meetings, name]}/{name.encode().hex()}"
    team.pulse.is_saving = True
    try:
        for scope in (key, f"{key}-{socket.gethostname()}"):
            if _claim(team, scope):
                try:
                    return write()
                finally:
                    team.store.key_value_set(f"{scope}-done", _stamp(name))
            if team.store.blocking_key_value_get(f"{scope}-done", 1000 * FOR_EVER_S) == _stamp(
                name
            ):
                break
        return None
    finally:
        team.pulse.is_saving = False


def _claim(team: Team, key: str) -> bool:
    try:
        team.store.key_value_set(key, str(team.rank))
    except jax.errors.JaxRuntimeError as error:
        if "ALREADY_EXISTS" in str(error):
            return False
        raise
    return True


def _stamp(name: str) -> str:
    try:
        found = Path(name).stat()
    except OSError:
        return "none"
    return json.dumps([found.st_size, found.st_mtime_ns])
