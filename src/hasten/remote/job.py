"""Sends a task to a machine's hosts, runs it there, and brings home what it writes."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from hasten.base.errors import HastenError
from hasten.base.files import write_atomically
from hasten.remote.host import Host
from hasten.remote.mirror import CheckpointMirror, Mirror
from hasten.remote.smoke import Chips, smoke_words
from hasten.remote.step import Step
from hasten.remote.surroundings import Clock, Terminal, count_text
from hasten.remote.task import OUTPUTS, Task

INTERRUPTED = 130
# hasten's own failure once a machine is involved, as with `docker run` and `timeout`.
FAILED = 125
_POLL_SECONDS = 0.25
_SYNC_SECONDS = 2
_TRIES_FOR_BUSY_FILES = 3


class Job:
    """It outlives a machine: on the next one, it goes on from what has come home."""

    def __init__(
        self, task: Task, bundle: Path, name: str, clock: Clock, terminal: Terminal
    ) -> None:
        self.task, self._bundle, self._clock, self._terminal = task, bundle, clock, terminal
        # Named for the job, so that no later one resumes from it unasked.
        home = task.checkpoint or task.out / f"checkpoint-{name[-8:]}"
        self._checkpoints = CheckpointMirror("checkpoint", home, terminal.say)
        self._outputs = [Mirror("project", task.out, terminal.say)]
        self.has_started = self.is_interrupted = self.is_out_of_time = False
        self._stop_at = math.inf
        self._sync_seconds, self._syncs_owed = 0.0, 0

    def run(
        self, hosts: Sequence[Host], chips: Chips | None = None, stop_at: float = math.inf
    ) -> int:
        """The script's exit code. Ctrl-C stops it in good order, and a second one is raised."""
        self._stop_at = stop_at
        self._prepare(hosts, chips)
        training = Step("train", hosts, self._clock, self._terminal)
        self.has_started = True
        training.start(["-m", "hasten", "run", *self.task.words])
        try:
            return self._train(training, hosts)
        except KeyboardInterrupt:
            self.is_interrupted = True
            self._terminal.say("Stopping, then fetching the files. Ctrl-C again skips that.")
            training.stop()
            return self._train(training, hosts)

    def keep_record(self, record: Path) -> None:
        """So that a hasten that takes over can give the next machine the script's files too."""
        self._outputs[0].keep_record(record)

    def salvage(self, host: Host) -> None:
        """Fetches what a script that vanished has left."""
        if host.call("has_started", "train"):
            self._fetch_checkpoint(host)
            self._outputs[0].update(host)

    def summary(self, is_finished: bool) -> list[str]:
        lines = []
        if count := sum(len(mirror.copies) for mirror in self._outputs):
            lines.append(f"Fetched {count_text(count, 'file')} into {self.task.out}.")
        elif is_finished:
            lines.append("The script wrote no files in its folder.")
        if any(name.endswith(".npz") for name in self._checkpoints.copies):
            home = self._checkpoints.home
            resume = f"To go on from the last checkpoint, add --checkpoint {shlex.quote(str(home))}"
            lines.append(f"The last checkpoint is in {home}." if is_finished else resume)
        return lines

    def _prepare(self, hosts: Sequence[Host], chips: Chips | None) -> None:
        """Skips what an earlier hasten has done on these hosts."""
        if new := [host for host in hosts if not host.call("has_started", "install")]:
            self._terminal.say(f"Sending {self.task.description()}, and installing.")
        else:
            self._terminal.say("This job is there already. Its output follows, from the start.")
        for host in new:
            host.send(self._bundle, ".")
        words = ["../tools/install.py", *([chips.plugin] if chips else [])]
        if self._finish("install", words, hosts):
            raise HastenError(
                "The installation failed, as shown above. Correct the project's requirements, "
                "or the machine's access to packages."
            )
        if self._finish("smoke", smoke_words(chips), hosts):
            raise HastenError(
                "The smoke test failed, as shown above, so the script was not started. Check that "
                "the requirements leave JAX as it is, and that nothing else holds the chips."
            )
        self._keep_out_of_git()
        for worker, host in enumerate(hosts):
            if worker == len(self._outputs):
                home = self.task.out / f"worker-{worker}"
                self._outputs.append(Mirror("project", home, self._terminal.say))
            if not host.call("has_started", "train"):
                host.call("remember", "project")
                self._outputs[worker].restore(host)
                if worker == 0:
                    self._checkpoints.restore(host)

    def _keep_out_of_git(self) -> None:
        if (outputs := self.task.out.parent).name == OUTPUTS and not outputs.exists():
            outputs.mkdir(parents=True, exist_ok=True)
            (outputs / ".gitignore").write_text("*\n")

    def _finish(self, name: str, words: list[str], hosts: Sequence[Host]) -> int:
        step = Step(name, hosts, self._clock, self._terminal)
        step.start(words)
        while (code := step.poll()) is None:
            if self._clock.now() > self._stop_at:
                raise HastenError(
                    "The time ran out before the script could start. "
                    "Raise --max-cost or --max-time."
                )
            self._clock.sleep(_POLL_SECONDS)
        return code

    def _train(self, training: Step, hosts: Sequence[Host]) -> int:
        sync_at = 0.0
        while (code := training.poll()) is None:
            # Files that were slow to come home will be slow again.
            if self._clock.now() + self._sync_seconds > self._stop_at and not self.is_out_of_time:
                self.is_out_of_time = True
                self._terminal.say("The deadline is near. Stopping the script, to save its work.")
                training.stop()
            if self._clock.now() >= sync_at and not self.is_out_of_time:
                self._sync(hosts[0])
                sync_at = self._clock.now() + _SYNC_SECONDS
            self._clock.sleep(_POLL_SECONDS)
        self._fetch_all(hosts, is_finished=code == 0)
        return code

    def _sync(self, host: Host) -> None:
        """The script's files come with each checkpoint, since the next machine will need both."""
        started, has_news = self._clock.now(), self._checkpoints.has_news(host)
        if has_news:
            self._syncs_owed = _TRIES_FOR_BUSY_FILES
        if self._syncs_owed:
            is_whole = self._outputs[0].update(host, is_final=False)
            self._syncs_owed = 0 if is_whole else self._syncs_owed - 1
        if has_news:
            self._checkpoints.update(host)
            # A dropped connection makes one fetch slow, and should not cost most of the training.
            now = self._clock.now()
            self._sync_seconds = min(now - started, (self._stop_at - now) / 4)

    def _fetch_all(self, hosts: Sequence[Host], is_finished: bool) -> None:
        """What matters most comes first, in case the machine goes."""
        if not is_finished:
            self._fetch_checkpoint(hosts[0])
        for mirror, host in zip(self._outputs, hosts, strict=True):
            mirror.update(host)
        if self.task.report and (report := hosts[0].call("read", "report.json", 0)):
            _store(self.task.report.path, report)
        self._fetch_checkpoint(hosts[0])

    def _fetch_checkpoint(self, host: Host) -> None:
        if self._checkpoints.has_news(host):
            self._checkpoints.update(host)


def _store(path: Path, content: bytes) -> None:
    # A pipe or a device, such as /dev/stdout, must not be replaced by a file.
    if path.is_relative_to("/dev") or (path.exists() and not path.is_file()):
        with path.open("ab") as stream:
            stream.write(content)
    else:
        write_atomically(path, content)
