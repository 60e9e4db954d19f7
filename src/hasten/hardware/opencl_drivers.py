"""The OpenCL devices, with each driver tried alone so that a bad one costs only itself."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hasten.hardware import roads
from hasten.hardware.cards import Card
from hasten.hardware.device import Device, Problem, Road, State, vendor_in
from hasten.hardware.machine import Machine, python_module
from hasten.hardware.system_files import names_in, stamp_of, text_of
from hasten.hardware.tools import Outcome, in_parallel

_FOLDER = "OCL_ICD_VENDORS"
_SECONDS = 15
_BELIEVED_SECONDS = 24 * 3600


def find_opencl(machine: Machine, cards: list[Card]) -> list[Device]:
    def listed(drivers: Sequence[Path], is_all: bool) -> Outcome:
        def ask() -> Outcome:
            command = python_module("hasten.hardware.opencl_listing")
            return machine.run(command, _SECONDS, {} if is_all else _only(drivers))

        # Installing or updating any library rewrites the linker's cache.
        stamps = [(path, stamp_of(path)) for path in (*drivers, machine.root / "etc/ld.so.cache")]
        return machine.remembered(("opencl", stamps, cards), ask, _BELIEVED_SECONDS)

    files = _driver_files(machine)
    alone = in_parallel(lambda file: listed([file], len(files) == 1), files)
    bad = {file: each for file, each in zip(files, alone, strict=True) if not _is_list(each)}
    faulty = [_faulty(file, outcome) for file, outcome in bad.items()]
    if bad and len(bad) == len(files):
        return faulty
    good = [file for file in files if file not in bad]
    # The numbers come from all the drivers loaded together, as the engine will load them.
    together = alone[0] if len(files) == 1 else listed(good, not bad)
    if not _is_list(together):
        return [*faulty, _faulty(None, together)]
    return _devices(machine, together, _only(good) if bad else {}) + faulty


def _is_list(outcome: Outcome) -> bool:
    return outcome.status == 0 and isinstance(outcome.answer, list)


def _driver_files(machine: Machine) -> list[Path]:
    """None on macOS and Windows, which register drivers in other ways."""
    if chosen := machine.environ.get(_FOLDER) or machine.environ.get("OPENCL_VENDOR_PATH"):
        folder = Path(chosen)
    else:
        folder = machine.root / "etc/OpenCL/vendors"
    return [folder / name for name in names_in(folder) if name.endswith(".icd")]


def _only(drivers: Sequence[Path]) -> dict[str, str]:
    """The variables under which OpenCL loads these drivers and no others."""
    folder, owner = tempfile.mkdtemp(prefix="hasten-opencl-"), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this function.
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    for driver in drivers:
        Path(folder, driver.name).write_text(text_of(driver))
    return {_FOLDER: folder + os.sep}  # Some loaders append the file's name with nothing between.


def _devices(machine: Machine, outcome: Outcome, variables: Mapping[str, str]) -> list[Device]:
    return [
        Device(
            name=f"opencl:{number}",
            model=row["model"],
            vendor=vendor_in(row["vendor"]),
            memory=row["memory"],
            roads=(roads.through_portable(machine, f"opencl:{number}", variables),),
            driver=row["driver"],
            is_processor=row["is_processor"],
        )
        for number, row in enumerate(outcome.answer)
    ]


def _faulty(file: Path | None, outcome: Outcome) -> Device:
    """It has no number, since nobody knows how many devices the driver has."""
    state = State.NO_ANSWER if outcome.status is None else State.BROKEN
    fix = f"Reinstall it, or remove {file}." if file else "Reinstall the graphics driver."
    fault = Problem(state, f"the OpenCL driver {outcome.failure}", fix)
    model = file.name if file else "OpenCL"
    return Device("opencl", model, vendor_in(model), None, (Road("portable", "opencl"),), fault)
