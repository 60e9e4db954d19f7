"""Carries files to another host, under their own paths in a new folder, and brings changes home."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from hasten.base.errors import HastenError, size_text
from hasten.base.files import write_atomically

_MOST_BYTES = 2 * 10**9
# Each file that has changed, with its content. None stands for one that has gone.
Changes = dict[str, bytes | None]


def _files(folder: Path) -> Iterator[Path]:
    """Without hidden files, caches and environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not any(Path(parent, name, sign).exists() for sign in ("pyvenv.cfg", "conda-meta"))
        ]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def pack(folders: Iterable[Path]) -> bytes:
    """The folders' paths are absolute."""
    sizes = {path: path.stat().st_size for folder in folders for path in _files(folder)}
    if (total := sum(sizes.values())) > _MOST_BYTES:
        raise HastenError(
            f"The files that would travel to the workers take {size_text(total)}, and the limit is "
            f"{size_text(_MOST_BYTES)}. The largest is {max(sizes, key=sizes.__getitem__)}. Move "
            "data to a place that all hosts can read, and give the script that path."
        )
    parcel = io.BytesIO()
    with tarfile.open(fileobj=parcel, mode="w", dereference=True) as archive:
        for path in sizes:
            try:
                archive.add(path)
            except OSError as error:
                raise HastenError(
                    f"Cannot send {path}: {error.strerror}. Move it out of the script's folder."
                ) from None
    return parcel.getvalue()


class Copy:
    """The other host's side."""

    def __init__(self, parcel: bytes) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="hasten-"))
        with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(self.root)
        self._stamps = self._look("/")

    def here(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def _look(self, under: str) -> dict[str, tuple[int, int]]:
        found = {}
        for parent, folders, names in os.walk(self.here(under)):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for path in (Path(parent, name) for name in names if not name.endswith(".draft")):
                if status := _status(path):
                    found[f"/{path.relative_to(self.root)}"] = status.st_size, status.st_mtime_ns
        return found

    def changes(self, under: str) -> Changes:
        """Since the last call. New files come first, so that a checkpoint is never missing."""
        now, changes = self._look(under), Changes()
        for name, stamp in now.items():
            if stamp != self._stamps.get(name):
                try:
                    changes[name], self._stamps[name] = self.here(name).read_bytes(), stamp
                except FileNotFoundError:
                    return changes
        for name in [name for name in self._stamps if Path(name).is_relative_to(under)]:
            if name not in now:
                changes[name] = None
                del self._stamps[name]
        return changes

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat() if path.is_file() else None
    except OSError:
        return None


def land(changes: Changes, allowed: Iterable[Path], checkpoints: Path | None) -> list[str]:
    """Only checkpoints are ever deleted. Returns a line for each file that could not come home."""
    problems, folders = [], list(allowed)
    for name, content in changes.items():
        path = Path(os.path.normpath(name))
        try:
            if not any(map(path.is_relative_to, folders)):
                problems.append(f"did not fetch {path}, which is outside the script's folder")
            elif content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content)
            elif path.parent == checkpoints:
                path.unlink(missing_ok=True)
        except OSError as error:
            problems.append(f"could not write {path}: {error.strerror}")
    return problems
