"""The file in which `hasten setup` saves its choice."""

import codecs
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hasten.base.device_names import KNOWN, device_name
from hasten.base.errors import HastenError
from hasten.base.files import write_atomically

VERSION = 1
_KEYS = ("version", "device", "model")
_REPLACE = "run `hasten setup` to replace it"


@dataclass(frozen=True)
class Saved:
    """Numbers shift when a card or a driver goes, so `model` says which device was meant."""

    device: str
    model: str | None = None


@dataclass(frozen=True)
class SettingsFile:
    path: Path

    @staticmethod
    def of_user() -> "SettingsFile":
        import platformdirs  # Imported late to keep --help quick.

        usual = platformdirs.user_config_dir("hasten", appauthor=False)
        return SettingsFile(Path(os.environ.get("HASTEN_CONFIG_DIR") or usual, "settings.toml"))

    def read(self) -> Saved | None:
        if (table := self._table()) is None:
            return None
        version, device, model = map(table.get, _KEYS)
        if type(version) is not int or version < 1:
            raise self._damaged(f"it lacks the line `version = {VERSION}`")
        if version > VERSION:
            raise HastenError(
                f"{self.path} is of version {version}, and this hasten reads version {VERSION}. "
                f"Upgrade hasten, or {_REPLACE}."
            )
        if unknown := [key for key in table if key not in _KEYS]:
            raise self._damaged(f"it has {unknown[0]!r}, and the keys are {', '.join(_KEYS)}")
        if not isinstance(device, str) or (name := device_name(device)) is None:
            given = "missing" if device is None else repr(device)
            raise self._damaged(f"its device is {given}, and should be {KNOWN}")
        if not isinstance(model, str | None):
            raise self._damaged("its model is not in quotes")
        return Saved(name, " ".join((model or "").split()) or None)

    def _table(self) -> dict[str, Any] | None:
        # A home that this user may not enter, as in many containers, holds no settings.
        if not os.path.exists(self.path):  # noqa: PTH110
            return None
        import tomllib  # Imported late: most users have no such file.

        try:
            content = self.path.read_bytes()
            # Editors on Windows add a mark, and PowerShell's `>` writes UTF-16.
            is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return tomllib.loads(content.decode("utf-16" if is_wide else "utf-8-sig"))
        except OSError as error:
            raise self._damaged(str(error.strerror).lower()) from None
        except UnicodeDecodeError:
            raise self._damaged("it is not UTF-8 text") from None
        except tomllib.TOMLDecodeError as error:
            raise self._damaged(f"it is not TOML: {error}") from None

    def _damaged(self, cause: str) -> HastenError:
        return HastenError(f"Cannot read {self.path}: {cause}. Correct it, or {_REPLACE}.")

    def write(self, saved: Saved) -> None:
        values = zip(_KEYS, (VERSION, saved.device, saved.model), strict=True)
        lines = ["# Written by `hasten setup`. --device and HASTEN_DEVICE come before it."]
        lines += [f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in values if v]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Many people link their settings to a repository, and the link should stay.
            write_atomically(Path(os.path.realpath(self.path)), "\n".join([*lines, ""]).encode())
        except OSError as error:
            raise HastenError(
                f"Cannot write {self.path}: {str(error.strerror).lower()}. "
                "Set HASTEN_CONFIG_DIR to a folder that you can write to."
            ) from None
