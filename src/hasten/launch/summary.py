"""What hasten says on standard error."""

import contextlib
import statistics
import sys
from collections.abc import Iterable, Sequence

from hasten.base.report import Record

_MOST_FALLBACKS = 8


def summary(records: Sequence[Record], tie: str | None = None) -> list[str]:
    """`tie` is why the back end is not JAX. A loop of the script's own leaves no record of it."""
    groups: dict[tuple[str, str, str, int], dict[str, list[Record]]] = {}
    for record in records:
        key = record.engine, record.device, record.precision, record.workers
        activities = groups.setdefault(key, {})
        activities.setdefault(record.activity, []).append(record)
    lines = []
    for (engine, device, precision, workers), activities in groups.items():
        each_of = f"{workers} workers, each " * (workers > 1)
        lines.append(f"engine {engine} on {each_of}{device}, in {precision}")
        lines += [_activity(name, each) for name, each in activities.items()]
    given = (reason for record in records for reason in record.fallbacks)
    reasons = list(dict.fromkeys(filter(None, (tie, *given))))
    lines += [f"fell back: {reason}" for reason in reasons[:_MOST_FALLBACKS]]
    if len(reasons) > _MOST_FALLBACKS:
        lines.append(f"fell back for {len(reasons) - _MOST_FALLBACKS} more reasons")
    return lines


def _activity(name: str, records: Sequence[Record]) -> str:
    steps = sum(record.steps for record in records)
    step_ms = statistics.fmean((r.step_ms for r in records), [r.steps for r in records])
    each = f"{step_ms:,.{2 if step_ms < 10 else 1}f} ms"
    compiling = f"{sum(record.compile_s for record in records):.1f} s"
    return f"{name}: {steps:,} step{'s' * (steps != 1)} at {each}, {compiling} compiling"


def say(lines: Iterable[str]) -> None:
    """Write to the real standard error, whatever the script has done with `sys.stderr`."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    if sys.__stderr__ is None:
        return
    with contextlib.suppress(OSError, ValueError):
        for line in lines:
            text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
            if sys.__stderr__.isatty():
                _say_in_colour(text)
            else:
                print(f"hasten: {text}", file=sys.__stderr__, flush=True)


def _say_in_colour(text: str) -> None:
    from rich.console import Console  # Imported late: few runs need it, and none at the start.
    from rich.text import Text

    console = Console(file=sys.__stderr__, soft_wrap=True, force_jupyter=False)
    console.print(Text.assemble(("hasten: ", "bold cyan"), text))
