"""This host's TPU chips, which JAX takes all together."""

import contextlib
import os
import re

from hasten.hardware import hosts, roads
from hasten.hardware.cards import Card
from hasten.hardware.device import Device, Problem, State
from hasten.hardware.machine import Machine
from hasten.hardware.system_files import names_in, text_of

# For each chip. A v2 has half the memory of a v3 and may have its ID, so neither is here.
_GIBIBYTES = {"TPU v4": 32, "TPU v5p": 95, "TPU v5e": 16, "TPU v6e": 32, "TPU 7x": 192}
_CHIP = re.compile(r"/dev/(accel|vfio/)\d+")


def find_tpu(machine: Machine, cards: list[Card]) -> list[Device]:
    if not (chips := [card.model for card in cards if card.vendor == "google"]):
        return []
    memory = _GIBIBYTES.get(chips[0], 0) * 2**30 * len(chips) or None
    model = f"{chips[0]}, {len(chips)} chip{'s' * (len(chips) > 1)}"
    road = roads.through_xla(machine, "tpu", "tpu", {})
    return [Device("tpu", model, "google", memory, (road,), _fault(machine))]


def _fault(machine: Machine) -> Problem | None:
    if not machine.has("dev/accel[0-9]*", "dev/vfio/[0-9]*"):
        fix = "Create the machine from a TPU runtime image."
        if hosts.is_container(machine):
            fix = "Start the container with `docker run --privileged`."
        return Problem(State.NO_DRIVER, "its chips have no files in /dev", fix)
    if holder := _holder(machine):
        return Problem(State.BUSY, f"{holder} holds it", hosts.how_to_free(machine, holder))
    return None


def _holder(machine: Machine) -> str | None:
    """One process at a time can have the chips, and a remembered probe would not show that."""
    processes = machine.root / "proc"
    for pid in names_in(processes):
        if pid.isdigit() and int(pid) != os.getpid():
            for name in names_in(processes / pid / "fd"):
                with contextlib.suppress(OSError):
                    if _CHIP.fullmatch(str((processes / pid / "fd" / name).readlink())):
                        return f"process {pid} ({text_of(processes / pid / 'comm').strip()})"
    return None
