"""Lets the processes that a script starts hand their records to the one that reports."""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hasten.base.files import write_atomically
from hasten.base.report import Record

Entry = tuple[float, Record]


@dataclass(frozen=True)
class Spool:
    """A folder that exists only once a child has something to say."""

    folder: Path

    @staticmethod
    def new() -> "Spool":
        try:
            parent = tempfile.gettempdir()
        except OSError:
            parent = os.devnull
        return Spool(Path(parent, f"hasten-{os.urandom(16).hex()}"))

    def leave(self, entries: list[Entry]) -> None:
        content = json.dumps([(time, dataclasses.asdict(record)) for time, record in entries])
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, exist_ok=True)
            write_atomically(self.folder / f"{os.getpid()}.json", content.encode())

    def collect(self) -> list[Entry]:
        stored = [
            entry for path in self.folder.glob("*.json") for entry in json.loads(path.read_bytes())
        ]
        shutil.rmtree(self.folder, ignore_errors=True)
        return [(time, Record(**fields)) for time, fields in stored]
