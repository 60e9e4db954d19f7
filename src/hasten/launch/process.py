"""Sets up a process: the hooks into Keras, the same in its children, and the words at exit."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Any

from hasten.base.report import ReportFile
from hasten.base.settings import Settings
from hasten.launch.children import Spool
from hasten.launch.imports import around_import
from hasten.launch.summary import say, summary
from hasten.legacy import backends, setup
from hasten.legacy.reading.sources import reader
from hasten.legacy.record import script
from hasten.training import hook
from hasten.training.journal import Journal

_process: "Process | None" = None


def take_part(
    settings: Settings,
    entry: Path | None = None,
    report: ReportFile | None = None,
    parent: Spool | None = None,
) -> "Process":
    """Only the first call counts.

    `entry` is the file that was run, and `parent` is where a child leaves its records.
    """
    global _process
    if _process is None:
        _process = Process(settings, entry, report, parent)
    return _process


class Process:
    def __init__(
        self,
        settings: Settings,
        entry: Path | None,
        report: ReportFile | None,
        parent: Spool | None,
    ) -> None:
        self._settings, self._entry, self._report = settings, entry, report
        self._spool, self._is_child = parent or Spool.new(), parent is not None
        self._journal = Journal(on_change=self._tell_parent)
        self._tie: str | None = None
        self._said: set[str] = set()
        self._told = 0
        self._imports_keras = "keras" not in sys.modules
        if entry is not None and entry.suffix == ".py":
            reader.read_script(entry)
        setup.start(settings)
        around_import("keras", self._after_keras, self._before_keras)
        around_import("multiprocessing.spawn", self._hook_spawning)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._become_child)
        atexit.register(self._finish)

    def _before_keras(self) -> None:
        tie = backends.choose(self._settings.backend, self._entry)
        self._tie = None if tie is None else str(tie)
        hook.before_keras(self._settings)

    def _after_keras(self, keras: Any) -> None:
        if hasattr(keras, "Model"):  # A script's own keras.py is none of our business.
            hook.after_keras(keras, self._settings, self._journal, self._tie)
            setup.after_keras(keras)
        if self._imports_keras:
            gc.freeze()  # Each full collection would spend a fifth of a second on the frameworks.

    def _hook_spawning(self, spawn: Any) -> None:
        """A spawned child unpickles this data before it imports the script."""
        original = spawn.get_preparation_data
        spawn.get_preparation_data = lambda name: {**original(name), "hasten": self}

    def __reduce__(self) -> tuple[Any, ...]:
        return take_part, (self._settings, self._entry, None, self._spool)

    def _become_child(self) -> None:
        self._is_child = True
        self._journal.tallies.clear()

    def _tell_parent(self) -> None:
        if self._is_child and (entries := self._journal.entries()):
            self._spool.leave(entries)

    def news(self) -> list[str]:
        """The part of the summary that has not been asked for before."""
        records = [record for _, record in self._journal.entries()]
        notes = [line for line in script.lines() if line not in self._said]
        told, self._told = self._told, len(records)
        self._said.update(notes)
        return notes + summary(records[told:])

    def _finish(self) -> None:
        if self._is_child:
            self._tell_parent()
            return
        entries = sorted([*self._journal.entries(), *self._spool.collect()], key=lambda e: e[0])
        records = [record for _, record in entries]
        lines = [line for line in script.lines() if line not in self._said]
        lines += summary(records[self._told :], self._tie)
        if self._report is not None:
            try:
                self._report.write(records)
            except OSError as error:
                lines.append(f"could not write the report to {self._report.path}: {error.strerror}")
        say(lines)
