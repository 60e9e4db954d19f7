"""Keeps a copy here of the files that a job writes in one of its folders."""

import filecmp
import itertools
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO

from hasten.base.errors import HastenError
from hasten.remote.host import Host
from hasten.remote.onsite.agent import NEVER_FETCHED, stamp, write_parcel

_SETTLED_NS = 2 * 10**9


class Mirror:
    """It replaces or removes a file only if that is its own copy, untouched since it came."""

    def __init__(self, folder: str, home: Path, say: Callable[[str], None]) -> None:
        self.folder, self.home, self._say = folder, home, say
        self.copies: dict[str, Path] = {}
        self._stamps_here: dict[Path, list[int] | None] = {}
        self._stamps_there: dict[str, list[int]] = {}

    def wants(self, name: str) -> bool:
        return True

    def adopt(self, name: str, path: Path) -> None:
        self.copies[name], self._stamps_here[path] = path, stamp(path)

    def restore(self, host: Host) -> None:
        """Gives a new machine what the last one had written."""
        if files := {name: path for name, path in self.copies.items() if stamp(path)}:
            with tempfile.TemporaryDirectory() as scratch:
                write_parcel(Path(scratch, "parcel"), files)
                host.send(Path(scratch, "parcel"), self.folder)
        self._stamps_there = self._listing(host)

    def has_news(self, host: Host) -> bool:
        return any(now != self._stamps_there.get(name) for name, now in self._listing(host).items())

    def update(self, host: Host, only_settled: bool = False) -> bool:
        """Whether all came. A file that changed just now may be half written."""
        there = self._listing(host)
        wanted = changed = [name for name in there if there[name] != self._stamps_there.get(name)]
        if only_settled and changed:
            settled = host.call("time_ns") - _SETTLED_NS
            wanted = [name for name in wanted if there[name][1] < settled]
        came = self._fetch(host, wanted) if wanted else []
        self._stamps_there |= {name: there[name] for name in came}
        # An old checkpoint may go only once the new one is here.
        if is_whole := len(came) == len(changed):
            for name in self.copies.keys() - there.keys():
                self._stamps_there.pop(name, None)
                if self._is_untouched(path := self.copies.pop(name)):
                    path.unlink()
        return is_whole

    def _listing(self, host: Host) -> dict[str, list[int]]:
        changes = host.call("changes", self.folder)
        return {name: changes[name] for name in sorted(changes) if self.wants(name)}

    def _fetch(self, host: Host, names: list[str]) -> list[str]:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            # Not in the temporary folder, which is often small.
            with tempfile.TemporaryFile(dir=self.home) as file:
                host.fetch(self.folder, names, file)
                with zipfile.ZipFile(file) as parcel:
                    index = json.loads(parcel.read("index"))
                    numbers = {name: number for number, name, _ in index}
                    came = [name for name in names if name in numbers]
                    for name in came:
                        with parcel.open(numbers[name]) as member:
                            self._land(name, member)
        except (OSError, zipfile.BadZipFile) as error:
            raise HastenError(
                f"Cannot bring files home to {self.home}: {error}. Make room, or use another."
            ) from None
        return came

    def _land(self, name: str, content: IO[bytes]) -> None:
        if not _is_plain(name):
            self._say(f"Did not fetch {name!r}: that name is not safe in the output folder.")
            return
        *folders, last = name.split("/")
        parent = self.home
        for folder in folders:
            # A link could lead out of the folder.
            parent = next(
                path
                for path in _numbered(parent / folder)
                if not path.is_symlink() and (path.is_dir() or not path.exists())
            )
            parent.mkdir(exist_ok=True)
        draft = parent / f".{os.urandom(8).hex()}.draft"
        try:
            with draft.open("xb") as file:
                shutil.copyfileobj(content, file)
            self._place(name, draft, parent / last)
        finally:
            draft.unlink(missing_ok=True)

    def _place(self, name: str, draft: Path, wanted: Path) -> None:
        for path in _numbered(wanted):
            is_own = path == self.copies.get(name) and self._is_untouched(path)
            if is_own or not os.path.lexists(path):
                draft.replace(path)
                self.adopt(name, path)
                break
            if stamp(path) and filecmp.cmp(draft, path, shallow=False):
                self.copies[name] = path  # It is the user's still, and will not be replaced.
                break
        if path != self.home / name and not is_own:
            self._say(f"{self.home / name} is taken, so the new file is {path}.")

    def _is_untouched(self, path: Path) -> bool:
        return path in self._stamps_here and self._stamps_here[path] == stamp(path)


class CheckpointMirror(Mirror):
    """The folder of `hasten run --checkpoint`. What is in it already is there to be resumed."""

    def __init__(self, folder: str, home: Path, say: Callable[[str], None]) -> None:
        super().__init__(folder, home, say)
        for path in home.glob("*"):
            if self.wants(path.name):
                self.adopt(path.name, path)

    def wants(self, name: str) -> bool:
        is_checkpoint = name.endswith(".npz") and not name.startswith(".")
        return "/" not in name and (is_checkpoint or name == "run.json")


def _is_plain(name: str) -> bool:
    """The other machine chose it, and is not trusted."""
    return "\0" not in name and all(
        part not in ("", ".", "..")
        and part.lower() not in NEVER_FETCHED
        and PurePath(part).parts == (part,)
        and not PurePath(part).anchor
        for part in name.split("/")
    )


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(1):
        yield path.with_name(f"{path.stem}.{number}{path.suffix}")
