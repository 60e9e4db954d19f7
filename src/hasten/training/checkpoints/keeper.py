"""Decides when a checkpoint is due, writes it, and finds the one to resume from."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hasten.base.checkpoint_folder import CheckpointFolder
from hasten.base.seat import Pulse
from hasten.training.checkpoints import archive
from hasten.training.team.meetings import team_here

_INTERVAL_S = 60.0
# Unless the user has set the interval, it grows so that saving takes this share of the time.
_MOST_SHARE = 0.02
_KEPT = 2


class Keeper:
    """Only worker 0 touches the folder, so no other host needs to see it."""

    def __init__(
        self,
        folder: CheckpointFolder,
        interval_s: float | None,
        pulse: Pulse,
        say: Callable[[Iterable[str]], None],
    ) -> None:
        self.folder, self.pulse, self._say = folder, pulse, say
        self._interval_s = interval_s
        self._due = time.monotonic() + (_INTERVAL_S if interval_s is None else interval_s)
        self._has_failed, self._pid = False, os.getpid()

    @property
    def is_first(self) -> bool:
        return not ((team := team_here()) and team.rank)

    @property
    def is_due(self) -> bool:
        return self.is_first and (self.pulse.is_terminated or time.monotonic() >= self._due)

    def say(self, line: str) -> None:
        if self.is_first:
            self._say([line])

    @contextlib.contextmanager
    def catching_sigterm(self) -> Iterator[None]:
        before = signal.signal(signal.SIGTERM, self._note_sigterm)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def _note_sigterm(self, *_: object) -> None:
        self.pulse.is_terminated = True
        if os.getpid() != self._pid:  # A loader's forked process, which its pool is ending.
            os._exit(128 + signal.SIGTERM)

    def latest(self, fit: int) -> dict[str, Any] | None:
        found = self._read(fit) if self.is_first else None
        return team.from_worker(0, found) if (team := team_here()) else found

    def _read(self, fit: int) -> dict[str, Any] | None:
        self.pulse.is_saving = True
        try:
            for path in self.folder.files_of(fit):
                try:
                    return archive.read(path)
                except archive.Damaged:
                    self.say(f"{path} is cut short or damaged, so it is passed over")
                    path.replace(path.with_suffix(".damaged"))
            return None
        except OSError as error:
            raise self.folder.refusal(str(error.strerror).lower()) from None
        finally:
            self.pulse.is_saving = False

    def save(self, fit: int, content: Callable[[], dict[str, Any]]) -> None:
        """A full disk must not cost the run that it was to protect."""
        start, self.pulse.is_saving = time.monotonic(), True
        try:
            archive.write(path := self.folder.next_file(fit), content())
            # Of an earlier fit only the end is needed, to go on with the script from there.
            for old in (*self.folder.files_of(fit)[_KEPT:], *self.folder.files_of(fit - 1)[1:]):
                old.unlink()
            if self.pulse.is_terminated:
                self.say(f"saved {path} on SIGTERM. The same command resumes from there")
        except OSError as error:
            if self.pulse.is_terminated or not self._has_failed:
                self.say(f"could not write a checkpoint to {self.folder.path}: {error.strerror}")
            self._has_failed = True
        finally:
            self.pulse.is_saving = False
        now = time.monotonic()
        automatic = max(_INTERVAL_S, (now - start) / _MOST_SHARE)
        self._due = now + (automatic if self._interval_s is None else self._interval_s)
        if self.pulse.is_terminated:
            raise SystemExit(128 + signal.SIGTERM)

    def forget_after(self, fit: int) -> None:
        for path in self.folder.files_after(fit) if self.is_first else ():
            path.unlink()
