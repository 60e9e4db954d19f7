"""Runs programs that talk to drivers, and so may hang or crash."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

NOT_FOUND = 127
_MOST_AT_ONCE = 4
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Outcome:
    """`status` is None if the program ran out of time."""

    status: int | None
    output: str = ""
    errors: str = ""

    @property
    def answer(self) -> Any:
        """The last line of JSON that it printed, among whatever its drivers did."""
        for line in reversed(self.output.splitlines()):
            if line.startswith(("[", "{")):
                with contextlib.suppress(ValueError):
                    return json.loads(line)
        return None

    @property
    def failure(self) -> str:
        """What went wrong, as the end of a sentence."""
        if self.status is None:
            return "did not answer in time"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return f"failed ({lines[-1].strip()[:200] if lines else f'exit code {self.status}'})"


def run_tool(command: Sequence[str], seconds: float, variables: Mapping[str, str]) -> Outcome:
    try:
        # Files, since a pipe stays open for as long as anything that the program started lives.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**os.environ, **variables},
            )
            status = _finish(process, seconds)
            output.seek(0)
            errors.seek(0)
            return Outcome(status, *(f.read().decode(errors="replace") for f in (output, errors)))
    except OSError as error:
        return Outcome(NOT_FOUND, errors=str(error))


def _finish(process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        # A process that is stuck inside a driver cannot even be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    from concurrent.futures import ThreadPoolExecutor  # Imported late: it brings in logging.

    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        return list(pool.map(work, items))
