"""The folder that `--checkpoint` names: its lock, the run's seed, and its files' names."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from hasten.base.errors import HastenError
from hasten.base.files import write_atomically

VERSION = 1
_NAME = re.compile(r"fit(\d+)-(\d+)\.npz")
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")


@dataclass(frozen=True)
class CheckpointFolder:
    path: Path

    def claim(self, seed: int) -> int:
        """Keep other runs out until this process ends. Returns the first run's seed."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock()
            for draft in self.path.iterdir():
                if _DRAFT.fullmatch(draft.name):
                    draft.unlink()
            seed = self._stored_seed(seed)
            run = {"version": VERSION, "seed": seed}
            write_atomically(self.path / "run.json", json.dumps(run).encode() + b"\n")
        except OSError as error:
            why = "it is a file" if self.path.is_file() else str(error.strerror).lower()
            raise self.refusal(why) from None
        return seed

    def _lock(self) -> None:
        import fcntl  # Windows has none.

        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            try:
                fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self.refusal("another run is using it") from None

    def _stored_seed(self, otherwise: int) -> int:
        if not (self.path / "run.json").exists():
            return otherwise
        try:
            run = json.loads((self.path / "run.json").read_bytes())
            self.check_version(run["version"])
            return int(run["seed"]) % 2**31
        except (ValueError, KeyError, TypeError):
            if not self._numbered():
                raise self.refusal("its run.json is not hasten's") from None
            return otherwise  # The checkpoints hold all else, and are worth more than the seed.

    def check_version(self, version: int) -> None:
        if version > VERSION:
            raise HastenError(f"A later hasten wrote the checkpoints in {self.path}. Upgrade it.")

    def refusal(self, why: str) -> HastenError:
        return HastenError(
            f"Cannot keep checkpoints in {self.path}: {why}. Give --checkpoint another folder."
        )

    def _numbered(self) -> list[tuple[int, int, Path]]:
        """Each file's serial number, its fit and its path, the newest first."""
        found = ((_NAME.fullmatch(path.name), path) for path in self.path.iterdir())
        return sorted(((int(m[2]), int(m[1]), path) for m, path in found if m), reverse=True)

    def files_of(self, fit: int) -> list[Path]:
        """The newest first. A script's fits are counted from 1."""
        return [path for _, number, path in self._numbered() if number == fit]

    def files_after(self, fit: int) -> list[Path]:
        return [path for _, number, path in self._numbered() if number > fit]

    def next_file(self, fit: int) -> Path:
        serial = max((serial for serial, _, _ in self._numbered()), default=0) + 1
        return self.path / f"fit{fit}-{serial:06}.npz"
