"""`google.colab`, for a script that cannot do without it."""

from types import SimpleNamespace
from typing import Any

from hasten.base.errors import HastenError
from hasten.legacy import places
from hasten.legacy.record import note


def _skipped(*_: Any, **__: Any) -> None:
    note("this call to Colab is skipped: files are read and written here")


def _upload() -> None:
    raise HastenError(f"{places.here()}: there is no browser to upload from. Open a local file.")


auth = SimpleNamespace(authenticate_user=_skipped)
drive = SimpleNamespace(mount=_skipped, flush_and_unmount=_skipped)
files = SimpleNamespace(download=_skipped, upload=_upload)
