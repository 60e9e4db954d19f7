"""`hasten setup`."""

import argparse
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

from hasten.base.errors import HastenError
from hasten.base.settings_file import Saved, SettingsFile


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "setup",
        help="measure the devices, and save one as the default",
        description="Check and measure every device, and save one for `hasten run` to use. "
        "Without this, each run chooses for itself.",
    )
    parser.add_argument("--yes", action="store_true", help="save the fastest without asking")
    parser.set_defaults(prepare=prepare)


def prepare(args: argparse.Namespace) -> Callable[[], int]:
    # Imported late to keep --help quick.
    from hasten.commands.device_table import print_table
    from hasten.hardware.machine import Machine
    from hasten.hardware.probes import measured, probed
    from hasten.hardware.survey import find_devices

    if not args.yes and not (sys.stdin and sys.stdin.isatty()):
        raise HastenError(
            "There is no terminal to ask in. Run `hasten setup --yes` to save the fastest device."
        )
    print("Checking and measuring each device.", flush=True)
    machine = Machine.here(is_fresh=True)
    # One at a time, since they share the processor and the bus.
    results = [
        (device, None) if device.problem else measured(machine, device)
        for device in probed(machine, find_devices(machine))
    ]
    states = [f"{d.state}, {1000 * s:,.1f} ms" if s else d.state for d, s in results]
    print_table(machine, [device for device, _ in results], states)
    seconds = {device.name: each for device, each in results if each}
    if not seconds:
        raise HastenError("No device is ready, so nothing was saved. Apply a fix from above.")
    fastest = min(seconds, key=seconds.__getitem__)
    print(f"\n{fastest} is the fastest on a small convolutional network.")
    name = fastest if args.yes else _ask(fastest, [*seconds, "auto"])
    # The processor's description changes with the cores that a job is given.
    model = next((d.model for d, _ in results if d.name == name != "cpu"), None)
    file = SettingsFile.of_user()
    file.write(Saved(name, model))
    print(f"Saved {name} in {file.path}.")
    if chosen := os.environ.get("HASTEN_DEVICE"):
        print(f"HASTEN_DEVICE={chosen} comes before it. Unset that to use the saved device.")
    return lambda: 0


def _ask(proposed: str, names: Collection[str]) -> str:
    while True:
        try:
            answer = input(f"Save which of {', '.join(names)}? [{proposed}] ").strip().lower()
        except EOFError:
            answer = "no"
        if answer in ("n", "no"):
            raise HastenError("Nothing was saved.")
        if answer in ("", "y", "yes", *names):
            return answer if answer in names else proposed
        print("Type one of those names, or `no` to save nothing.")
