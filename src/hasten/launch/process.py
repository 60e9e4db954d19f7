"""Sets up a process: the hook into Keras, the same in its children, and the words at exit."""

import atexit
import functools
import gc
import os
import sys
from typing import Any

from hasten.base.report import ReportFile
from hasten.base.settings import Settings
from hasten.launch.children import Spool
from hasten.launch.imports import around_import
from hasten.launch.summary import say, summary
from hasten.training import hook
from hasten.training.journal import Journal

_process: "_Process | None" = None


def take_part(
    settings: Settings, report: ReportFile | None = None, parent: Spool | None = None
) -> None:
    """`parent` is where a child leaves its records. Only the first call counts."""
    global _process
    if _process is None:
        _process = _Process(settings, report, parent)


class _Process:
    def __init__(self, settings: Settings, report: ReportFile | None, parent: Spool | None) -> None:
        self._settings, self._report = settings, report
        self._spool, self._is_child = parent or Spool.new(), parent is not None
        self._journal = Journal(on_change=self._tell_parent)
        self._imports_keras = "keras" not in sys.modules
        around_import("keras", self._hook_keras, functools.partial(hook.before_keras, settings))
        around_import("multiprocessing.spawn", self._hook_spawning)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._become_child)
        atexit.register(self._finish)

    def _hook_keras(self, keras: Any) -> None:
        if hasattr(keras, "Model"):  # A script's own keras.py is none of our business.
            hook.after_keras(keras, self._settings, self._journal)
        if self._imports_keras:
            gc.freeze()  # Each full collection would spend a fifth of a second on the frameworks.

    def _hook_spawning(self, spawn: Any) -> None:
        """A spawned child unpickles this data before it imports the script."""
        original = spawn.get_preparation_data
        spawn.get_preparation_data = lambda name: {**original(name), "hasten": self}

    def __reduce__(self) -> tuple[Any, ...]:
        return take_part, (self._settings, None, self._spool)

    def _become_child(self) -> None:
        self._is_child = True
        self._journal.tallies.clear()

    def _tell_parent(self) -> None:
        if self._is_child and (entries := self._journal.entries()):
            self._spool.leave(entries)

    def _finish(self) -> None:
        if self._is_child:
            self._tell_parent()
            return
        entries = sorted([*self._journal.entries(), *self._spool.collect()], key=lambda e: e[0])
        records = [record for _, record in entries]
        lines = summary(records)
        if self._report is not None:
            try:
                self._report.write(records)
            except OSError as error:
                lines.append(f"could not write the report to {self._report.path}: {error.strerror}")
        say(lines)
