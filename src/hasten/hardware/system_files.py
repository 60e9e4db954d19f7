"""Reads what Linux says about the machine. Elsewhere there is nothing to read."""

import os
import re
from pathlib import Path

ROOT = Path("/")


def text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def find_in(path: Path, pattern: str) -> str | None:
    """The first group of the first match."""
    match = re.search(pattern, text_of(path))
    return match[1] if match else None


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []


def stamp_of(path: Path) -> int | None:
    """Changes when the file does."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
