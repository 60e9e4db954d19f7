"""Shows a script's failure as Python would, without our frames, and our own in one line."""

import re
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

from hasten.base.errors import HastenError, size_text
from hasten.launch.script import Start
from hasten.launch.summary import say

_PACKAGE = Path(__file__).parents[1]


def run_showing_failures(start: Start) -> None:
    """The exception goes on up, so that Python picks the exit code, or the signal for Ctrl-C."""
    try:
        start()
    except SystemExit:
        raise
    except BaseException as error:
        frames = _without_our_frames(error.__traceback__)
        scripts_hook = sys.excepthook

        def show(kind: type[BaseException], value: BaseException, _: Any) -> None:
            sys.excepthook = scripts_hook
            if message := _our_message(value):
                say([message])
            else:
                _clean_causes(value, set())
                scripts_hook(kind, value.with_traceback(frames), frames)

        sys.excepthook = show
        raise


def _our_message(error: BaseException) -> str | None:
    if isinstance(error, HastenError):
        return str(error)
    wanted = re.search(
        r"RESOURCE_EXHAUSTED: Out of memory (?:\w+ )*?(\d+) bytes", str(error.args[:1])
    )
    if wanted and type(error).__module__.startswith("jax"):
        size = size_text(int(wanted[1]))
        return f"XLA could not get {size} of memory. Use a smaller batch size or a smaller model."
    return None


def _clean_causes(error: BaseException, seen: set[int]) -> None:
    for cause in (error.__cause__, error.__context__):
        if cause is not None and id(cause) not in seen:
            cause.__traceback__ = _without_our_frames(cause.__traceback__)
            _clean_causes(cause, seen | {id(cause)})


def _without_our_frames(first: TracebackType | None) -> TracebackType | None:
    kept = []
    while first is not None:
        if _PACKAGE not in Path(first.tb_frame.f_code.co_filename).parents:
            kept.append(first)
        first = first.tb_next
    for each in reversed(kept):
        first = TracebackType(first, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return first
