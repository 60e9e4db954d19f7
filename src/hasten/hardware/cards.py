"""The graphics cards and accelerators that are plugged in, whether or not they have a driver."""

import json
import re
from dataclasses import dataclass

from hasten.hardware.machine import Machine
from hasten.hardware.system_files import names_in, text_of

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x1AE0: "google"}
_MAKERS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
# Google's virtual network cards and disks have the same vendor.
_TPUS = {0x27: "v2 or v3", 0x5E: "v4", 0x62: "v5p", 0x63: "v5e", 0x6F: "v6e", 0x76: "7x"}
_DISPLAY, _ACCELERATOR = "0x03", "0x12"
_WINDOWS_QUERY = (
    "ConvertTo-Json @(Get-CimInstance Win32_VideoController | Select-Object Name, PNPDeviceID)"
)


@dataclass(frozen=True)
class Card:
    """`product` is the PCI device ID."""

    vendor: str
    product: int
    model: str


def find_cards(machine: Machine) -> list[Card]:
    return _on_windows(machine) if machine.system == "win32" else _on_linux(machine)


def _on_linux(machine: Machine) -> list[Card]:
    bus, cards = machine.root / "sys/bus/pci/devices", []
    for address in names_in(bus):
        maker = _number(text_of(bus / address / "vendor"))
        if (vendor := _VENDORS.get(maker)) is None:
            continue
        kind = text_of(bus / address / "class")[:4]
        # AMD's Instinct cards call themselves accelerators. So do Intel's NPUs, which are no GPUs.
        if vendor == "google" or kind == _DISPLAY or (vendor, kind) == ("amd", _ACCELERATOR):
            product = _number(text_of(bus / address / "device"))
            if vendor != "google":
                cards.append(Card(vendor, product, _model(machine, maker, product)))
            elif product in _TPUS:
                cards.append(Card(vendor, product, f"TPU {_TPUS[product]}"))
    return cards


def _number(text: str) -> int:
    return int(text, 16) if re.fullmatch(r"0x[0-9a-f]+\s*", text) else 0


def _model(machine: Machine, maker: int, product: int) -> str:
    lists = (text_of(machine.root / "usr/share" / each / "pci.ids") for each in ("misc", "hwdata"))
    pattern = rf"\n{maker:04x}  .*(?:\n[\t#].*)*?\n\t{product:04x}  (.+)"
    found = re.search(pattern, next(filter(None, lists), ""))
    return f"{_MAKERS[_VENDORS[maker]]} {found[1] if found else f'GPU {product:04x}'}"


def _on_windows(machine: Machine) -> list[Card]:
    outcome = machine.inventory("powershell", "-NoProfile", "-Command", _WINDOWS_QUERY)
    try:
        adapters = [(str(a["Name"]), str(a["PNPDeviceID"])) for a in json.loads(outcome.output)]
    except (ValueError, TypeError, KeyError):
        return []
    found = ((n, re.search(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", ids)) for n, ids in adapters)
    return [
        Card(_VENDORS[int(ids[1], 16)], int(ids[2], 16), name)
        for name, ids in found
        if ids and _VENDORS.get(int(ids[1], 16)) in _MAKERS
    ]


def has_sign_of_accelerator(machine: Machine) -> bool:
    """Starts no process. An OpenCL driver is no sign: many only drive the processor."""
    if machine.system in ("darwin", "win32"):
        return True
    if machine.has("dev/nvidiactl", "dev/dxg", "dev/kfd", "dev/mali0") or _on_linux(machine):
        return True
    # The GPU of an Arm board is not on the PCI bus. A virtual machine's display is.
    nodes = machine.root.glob("sys/class/drm/renderD*")
    return any(not text_of(node / "device/vendor") for node in nodes)
