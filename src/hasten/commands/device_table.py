"""The table of devices that `hasten devices` and `hasten setup` print."""

from collections.abc import Sequence

from hasten.base.errors import size_text
from hasten.hardware.device import Device
from hasten.hardware.hosts import how_to_get_an_accelerator
from hasten.hardware.machine import Machine


def advice_for(machine: Machine, devices: Sequence[Device]) -> str | None:
    has_none = all(device.is_processor for device in devices)
    return how_to_get_an_accelerator(machine) if has_none else None


def print_table(machine: Machine, devices: Sequence[Device], states: Sequence[str]) -> None:
    """Fixes go below it, a line each, so that no command is broken by the edge of a column."""
    rows = [("Name", "Device", "Memory", "State")]
    for device, state in zip(devices, states, strict=True):
        is_disguised = device.is_processor and device.name != "cpu"
        memory = size_text(device.memory) if device.memory else "-"
        rows.append((device.name, device.model + " (the processor)" * is_disguised, memory, state))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for name, model, memory, state in rows:
        print(f"{name:{widths[0]}}  {model:{widths[1]}}  {memory:>{widths[2]}}  {state}")
    notes = [f"{device}: {device.problem}" for device in devices if device.problem]
    if notes := [*notes, *filter(None, [advice_for(machine, devices)])]:
        print("", *notes, sep="\n")
