"""Every device of the machine, with what can be known of it before a probe."""

from hasten.hardware import hosts
from hasten.hardware.amd import find_amd
from hasten.hardware.apple import find_apple
from hasten.hardware.cards import Card, find_cards
from hasten.hardware.cpu import find_cpu
from hasten.hardware.device import Device, Problem, Road, State
from hasten.hardware.intel import find_intel
from hasten.hardware.machine import Machine
from hasten.hardware.memory import total_memory
from hasten.hardware.nvidia import find_nvidia
from hasten.hardware.opencl_drivers import find_opencl
from hasten.hardware.tpu import find_tpu


def find_devices(machine: Machine) -> list[Device]:
    """The processor, then the others, with the makers' own interfaces before OpenCL."""
    cards = find_cards(machine)
    finders = (find_tpu, find_nvidia, find_amd, find_intel)
    devices = [device for find in finders for device in find(machine, cards)]
    devices += find_apple(machine) + find_opencl(machine, cards)
    driven = {device.vendor for device in devices if not device.is_processor}
    devices += [_driverless(machine, card) for card in cards if card.vendor not in driven]
    return [_processor(machine), *devices]


def _processor(machine: Machine) -> Device:
    cpu = find_cpu(machine.root)
    model = f"{cpu.name}, {cpu.threads} thread{'s' * (cpu.threads > 1)}"
    road = Road("cpu", "cpu", {"JAX_PLATFORMS": "cpu"})
    return Device("cpu", model, "", total_memory(machine.root), (road,), is_processor=True)


def _driverless(machine: Machine, card: Card) -> Device:
    fix = hosts.how_to_install(machine, f"{card.vendor} opencl")
    if card.vendor == "amd" and machine.system == "linux":
        fix += " Then set RUSTICL_ENABLE=radeonsi."  # Mesa offers no card until asked.
    fault = Problem(State.NO_DRIVER, "no OpenCL driver offers it", fix)
    return Device("opencl", card.model, card.vendor, None, (Road("portable", "opencl"),), fault)
