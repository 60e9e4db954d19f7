"""A Mac's graphics, from `system_profiler`."""

import json
import re
from typing import Any

from hasten.hardware import roads
from hasten.hardware.device import Device, Problem, State, vendor_in
from hasten.hardware.machine import Machine
from hasten.hardware.memory import total_memory


def find_apple(machine: Machine) -> list[Device]:
    if machine.system != "darwin":
        return []
    outcome = machine.inventory("/usr/sbin/system_profiler", "SPDisplaysDataType", "-json")
    try:
        cards = [dict(card) for card in json.loads(outcome.output)["SPDisplaysDataType"]]
    except (ValueError, TypeError, KeyError):
        cards = [{"sppci_model": "GPU", "spdisplays_metal": "unknown"}]  # The probe will tell.
    # Metal's default device is the one with memory of its own.
    cards.sort(key=lambda card: "spdisplays_vram" not in card)
    devices = [_metal(machine, f"metal:{number}", card) for number, card in enumerate(cards)]
    if devices and (chip := devices[0]).vendor == "apple":
        # PyTorch then runs on the CPU what it lacks on the GPU, where it would stop otherwise.
        road = roads.through_torch(machine, "mps", None, {"PYTORCH_ENABLE_MPS_FALLBACK": "1"})
        devices.insert(0, Device("mps", chip.model, "apple", chip.memory, (road,)))
    return devices


def _metal(machine: Machine, name: str, card: dict[str, Any]) -> Device:
    model = str(card.get("sppci_model") or card.get("_name"))
    vendor = vendor_in(model)
    size = card.get("spdisplays_vram") or card.get("spdisplays_vram_shared")
    memory = total_memory(machine.root) if vendor == "apple" else None
    if found := re.fullmatch(r"(\d+) ([MG])B", str(size)):
        memory = int(found[1]) * 2 ** (20 if found[2] == "M" else 30)
    fault = None
    if vendor != "apple" and not any("metal" in key or "mtl" in key for key in card):
        fault = Problem(State.UNSUPPORTED, "it is older than Metal", "Use --device opencl.")
    elif name != "metal:0":
        cause = "hasten reaches only the Mac's default GPU through Metal"
        fault = Problem(State.UNSUPPORTED, cause, "Use its `opencl` name from `hasten devices`.")
    return Device(name, model, vendor, memory, (roads.through_portable(machine, name, {}),), fault)
