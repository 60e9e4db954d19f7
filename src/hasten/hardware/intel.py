"""The Intel cards that PyTorch drives. Older ones are left to OpenCL."""

import re

from hasten.hardware import hosts, roads
from hasten.hardware.cards import Card
from hasten.hardware.device import Device, Problem, State
from hasten.hardware.machine import Machine
from hasten.hardware.system_files import stamp_of

# PCI device IDs: Arc A, Arc B and Data Center Max, then the Core Ultras with Arc graphics.
_DISCRETE = re.compile(r"56..|e2..|0bd.")
_BUILT_IN = re.compile(r"7d5[15]|7dd5|64a0|b0[89ab].")
_DRIVER = "libze_intel_gpu.so.1"


def find_intel(machine: Machine, cards: list[Card]) -> list[Device]:
    # PyTorch counts built-in graphics only where there is no card.
    arcs = _matching(cards, _DISCRETE) or _matching(cards, _BUILT_IN)
    if not arcs:
        return []
    patterns = (f"usr/lib*/{_DRIVER}", f"usr/lib/*-linux-gnu/{_DRIVER}", f"usr/local/*/{_DRIVER}")
    stamps = [stamp_of(path) for pattern in patterns for path in machine.root.glob(pattern)]
    fault = None
    if machine.system == "linux" and not stamps:
        cause = "Intel's Level Zero driver is not installed"
        fault = Problem(State.NO_DRIVER, cause, hosts.how_to_install(machine, "level zero"))
    devices = []
    for number, card in enumerate(arcs):
        road = roads.through_torch(machine, name := f"xpu:{number}", "xpu", {})
        devices.append(Device(name, card.model, "intel", None, (road,), fault, str(stamps)))
    return devices


def _matching(cards: list[Card], products: re.Pattern[str]) -> list[Card]:
    return [c for c in cards if c.vendor == "intel" and products.fullmatch(f"{c.product:04x}")]
