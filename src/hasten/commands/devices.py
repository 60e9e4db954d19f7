"""`hasten devices`."""

import argparse
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hasten.hardware.device import Device

VERSION = 1


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "devices",
        help="list the devices here, and what each still needs",
        description="List every CPU, GPU and TPU. One is ready if it has run a small computation "
        "and got it right.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.set_defaults(prepare=prepare)


def prepare(args: argparse.Namespace) -> Callable[[], int]:
    # Imported late to keep --help quick.
    from hasten.commands.device_table import advice_for, print_table
    from hasten.hardware.machine import Machine
    from hasten.hardware.probes import probed
    from hasten.hardware.survey import find_devices

    machine = Machine.here()
    devices = probed(machine, find_devices(machine))

    def show() -> int:
        if args.json:
            rows, advice = [_row(device) for device in devices], advice_for(machine, devices)
            print(json.dumps({"version": VERSION, "devices": rows, "advice": advice}, indent=2))
        else:
            print_table(machine, devices, [device.state for device in devices])
        return 0

    return show


def _row(device: "Device") -> dict[str, Any]:
    return {
        "name": device.name,
        "kind": "cpu" if device.is_processor else "tpu" if device.name == "tpu" else "gpu",
        "model": device.model,
        "memory": device.memory,
        "state": device.state,
        "cause": device.problem and device.problem.cause,
        "fix": device.problem and device.problem.fix,
    }
