"""The built-in models, whose script is run as a user's would be."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hasten.base.errors import HastenError
from hasten.bench.ways import Way, ways_to_run
from hasten.hardware.device import Device
from hasten.hardware.machine import Machine

MODELS = ("mnist_small", "mnist_cnn", "cifar_cnn", "all_cnn", "char_lstm")
SCRIPT = Path(__file__).with_name("scripts") / "models.py"


def chosen(names: Sequence[str], known: Sequence[str], flag: str) -> list[str]:
    if unknown := [name for name in names if name not in known]:
        raise HastenError(
            f"{flag} has no {unknown[0]!r}. Name any of {', '.join(known)}, or none for all."
        )
    return list(dict.fromkeys(names or known))


def suite_ways(
    machine: Machine, devices: Sequence[Device], cores: int, names: Sequence[str]
) -> list[Way]:
    """Every model gets one way before any gets the next, so a short budget still covers all."""
    by_model = [
        ways_to_run(machine, devices, cores, name, [str(SCRIPT), name])
        for name in chosen(names, MODELS, "--suite")
    ]
    ways = [way for turn in zip(*by_model, strict=True) for way in turn]
    return [replace(way, row=replace(way.row, command=None)) for way in ways]
