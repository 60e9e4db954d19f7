"""Answers hasten's calls on standard input. Any call may be repeated after a dropped connection.

A message is a line of JSON, then as many bytes as its `size` says.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import IO, Any

GREETING = b"hasten agent 1\n"
CHUNK = 8 << 20
NEVER_FETCHED = ("__pycache__", ".git")


def send(stream: IO[bytes], message: dict[str, Any], content: bytes = b"") -> None:
    stream.write(json.dumps({**message, "size": len(content)}).encode() + b"\n" + content)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message = json.loads(line)
    content = stream.read(message["size"])
    if len(content) < message["size"]:
        raise EOFError
    return message, content


def stamp(path: Path) -> list[int] | None:
    """Changes when a regular file does. Anything else has none."""
    try:
        found = path.lstat()
    except OSError:
        return None
    return [found.st_size, found.st_mtime_ns] if stat.S_ISREG(found.st_mode) else None


def write_parcel(target: Path | IO[bytes], files: dict[str, Path]) -> list[str]:
    """Returns the names that it holds: a file that changes or goes meanwhile is left out.

    Members are numbered and an index names them, so any name can travel.
    """
    index = []
    with zipfile.ZipFile(target, "w") as parcel:
        for number, (name, path) in enumerate(files.items()):
            before = stamp(path)
            try:
                source = path.open("rb")
            except FileNotFoundError:
                continue
            with source, parcel.open(str(number), "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member, CHUNK)
            if before and before == stamp(path):
                index.append((str(number), name, os.access(path, os.X_OK)))
        parcel.writestr("index", json.dumps(index))
    return [name for _, name, _ in index]


class Agent:
    """Its public methods are the calls. Paths are relative to the job's folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, path: str, offset: int, content: bytes) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        with (self.root / path).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(content)

    def read(self, path: str, offset: int) -> bytes:
        """A file that is not there is empty."""
        if not (self.root / path).exists():
            return b""
        with (self.root / path).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    def unpack(self, path: str, folder: str) -> None:
        (self.root / "project").mkdir(exist_ok=True)
        with zipfile.ZipFile(self.root / path) as parcel:
            for number, name, is_executable in json.loads(parcel.read("index")):
                target = self.root / folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                with parcel.open(number) as member, target.open("wb") as file:
                    shutil.copyfileobj(member, file, CHUNK)
                target.chmod(0o755 if is_executable else 0o644)

    def pack(self, folder: str, names: list[str]) -> list[Any]:
        """The new parcel's path and size."""
        for older in self.root.glob("outgoing-*"):
            older.unlink()
        # The agent of a dropped connection may still be writing its own.
        path = self.root / f"outgoing-{os.urandom(4).hex()}"
        write_parcel(path, {name: self.root / folder / name for name in names})
        return [path.name, path.stat().st_size]

    def remember(self, folder: str) -> None:
        """From now on, `changes` leaves out the files that are as they are now."""
        record = self.root / f"{folder}.before"
        if not record.exists():
            record.with_suffix(".draft").write_text(json.dumps(self.changes(folder)))
            record.with_suffix(".draft").replace(record)

    def changes(self, folder: str) -> dict[str, list[int]]:
        record, top = self.root / f"{folder}.before", self.root / folder
        before = json.loads(record.read_text()) if record.exists() else {}
        found = {}
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if name not in NEVER_FETCHED]
            for path in (Path(parent, name) for name in files):
                name, now = path.relative_to(top).as_posix(), stamp(path)
                if now and now != before.get(name):
                    found[name] = now
        return found

    def time_ns(self) -> int:
        return time.time_ns()

    def has_started(self, step: str) -> bool:
        return (self.root / "steps" / step / "order").exists()

    def start(self, step: str, words: list[str]) -> None:
        """Runs Python with `words`, once, in a process that outlives this one."""
        folder = self.root / "steps" / step
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "alive").open("w") as alive:
            if not _lock(alive) or self.has_started(step):
                return
            for name in ("out", "err"):
                (folder / name).touch()
            (folder / "order").write_text(json.dumps(words))
            self._supervise(folder, alive)

    def _supervise(self, folder: Path, alive: IO[str]) -> None:
        with (folder / "out").open("ab") as out, (folder / "err").open("ab") as err:
            subprocess.Popen(
                [sys.executable, str(self.root / "tools/supervisor.py"), str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=[alive.fileno()],  # The lock lasts as long as it does.
                start_new_session=True,
            )

    def poll(self, step: str) -> dict[str, Any]:
        folder = self.root / "steps" / step
        if not self.has_started(step):
            return {"is_alive": False, "code": None, "out": 0, "err": 0}
        with (folder / "alive").open("w") as alive:
            is_alive = not _lock(alive)
        code = int((folder / "code").read_text()) if (folder / "code").exists() else None
        sizes = {name: (folder / name).stat().st_size for name in ("out", "err")}
        return {"is_alive": is_alive, "code": code, **sizes}

    def signal(self, step: str, how: str) -> None:
        """`how` is `stop` or `kill`. The supervisor looks for a file of that name."""
        if self.has_started(step):
            (self.root / "steps" / step / how).touch()

    def remove(self) -> bool:
        for parent, folders, _ in os.walk(self.root):
            for path in (Path(parent, name) for name in folders):
                if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    path.chmod(0o700)
        shutil.rmtree(self.root, ignore_errors=True)
        return not self.root.exists()


def _lock(file: IO[str]) -> bool:
    import fcntl  # Imported late: hasten's own end imports this file too, maybe on Windows.

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def serve() -> None:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hasten-remote")
    # A login script may have printed something already.
    sys.stdout.buffer.write(b"\n" + GREETING)
    sys.stdout.buffer.flush()
    while True:
        try:
            message, content = receive(sys.stdin.buffer)
        except EOFError:
            return
        call = getattr(Agent(home / "jobs" / message["job"]), message["call"])
        try:
            result = call(*message["arguments"], *[content] * (message["call"] == "write"))
        except OSError as error:
            send(sys.stdout.buffer, {"error": str(error)})
        else:
            is_content = isinstance(result, bytes)
            send(sys.stdout.buffer, *(({}, result) if is_content else ({"result": result}, b"")))


if __name__ == "__main__":
    serve()
