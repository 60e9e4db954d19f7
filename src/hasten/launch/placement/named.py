"""Places a run on the device that the user named, or says why it cannot."""

import dataclasses
from collections.abc import Sequence

from hasten.base.device_names import family_of
from hasten.base.errors import HastenError
from hasten.base.settings import Settings
from hasten.hardware import hosts
from hasten.hardware.device import Device
from hasten.hardware.machine import Machine
from hasten.launch.placement.candidates import proved, routed_through
from hasten.launch.placement.result import Placement


def place_by_name(
    settings: Settings, machine: Machine, devices: Sequence[Device], backend: str | None
) -> Placement | None:
    """None if the device is only a saved default, and `backend` cannot reach it."""
    candidates = _named(settings, machine, devices)
    if routed := [each for device in candidates if (each := routed_through(device, backend))]:
        gpus = [device for device in devices if not device.is_processor]
        return _place_on(_first_ready(settings, machine, routed), settings, gpus)
    if settings.saved:
        return None
    why = "--backend is" if settings.backend else "this script runs on"
    raise HastenError(
        f"{candidates[0]} needs the {candidates[0].road.backend} back end, and {why} "
        f"{backend}. Leave out {settings.device_source}."
    )


def _named(settings: Settings, machine: Machine, devices: Sequence[Device]) -> list[Device]:
    name = settings.device
    found = [device for device in devices if name in (device.name, device.family)]
    # A driver that failed has no numbers, and may well be the one that had this device.
    found = found or [device for device in devices if device.name == family_of(name)]
    model = settings.saved and settings.saved.model
    if found and model and found[0].model != model and not found[0].problem:
        raise _refusal(settings, f"it was {model}, and is now {found[0].model}.")
    if not found:
        here = ", ".join(dict.fromkeys(device.name for device in devices))
        advice = hosts.how_to_get_an_accelerator(machine) or "See `hasten devices`."
        raise _refusal(settings, f"this machine has only {here}. {advice}")
    # Plain `opencl` must not slide from a broken GPU to the processor.
    return [device for device in found if device.is_processor == found[0].is_processor]


def _first_ready(settings: Settings, machine: Machine, devices: Sequence[Device]) -> Device:
    failed = []
    for device in devices:
        failed += proved(machine, [device])
        if not failed[-1].problem:
            return failed[-1]
    raise _refusal(settings, str(failed[0].problem), failed[0])


def _refusal(settings: Settings, why: str, device: Device | None = None) -> HastenError:
    source = "" if settings.device_source == "--device" else f", from {settings.device_source}"
    again = " Run `hasten setup` to choose again." * bool(settings.saved)
    return HastenError(f"Cannot train on {device or settings.device}{source}: {why}{again}")


def _place_on(device: Device, settings: Settings, gpus: Sequence[Device]) -> Placement:
    road = device.road
    name = {"xla": "xla", "portable": device.name}.get(road.library, "auto")
    settings = dataclasses.replace(settings, device=name)
    if road.backend == "torch" and settings.saved and not settings.backend:
        return Placement(settings, offer=road, gpus=gpus, meant=[device])
    if road.backend != "jax":
        settings = dataclasses.replace(settings, backend=road.backend)
    return Placement(settings, road.variables, gpus=gpus, meant=[device])
