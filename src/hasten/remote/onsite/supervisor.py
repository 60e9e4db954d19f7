"""Runs one step of a job with no connection attached, and leaves its exit code in a file."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path


def supervise(step: Path) -> None:
    job, words = step.parents[1], json.loads((step / "order").read_text())
    # The step that installs hasten writes down which Python has it.
    chosen = job / "python"
    python = chosen.read_text() if chosen.exists() else sys.executable
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])
    child = subprocess.Popen(
        [python, *words],
        cwd=job / "project",
        env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1"},
        start_new_session=True,
    )
    # A machine that shuts down signals every process. The child gets its own signal.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    code, was_told = None, False
    while code is None:
        if (step / "kill").exists() or not step.exists():
            child.kill()
        elif (step / "stop").exists() and not was_told:
            child.terminate()
            was_told = True
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = child.wait(0.2)
    # What the script left running would keep the chips.
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    (step / "draft").write_text(str(code if code >= 0 else 128 - code))
    (step / "draft").replace(step / "code")


if __name__ == "__main__":
    supervise(Path(sys.argv[1]))
