"""NVIDIA's cards, from `nvidia-smi`."""

import re
from dataclasses import dataclass

from hasten.hardware import hosts, roads
from hasten.hardware.cards import Card
from hasten.hardware.device import Device, Problem, Road, State
from hasten.hardware.machine import Machine
from hasten.hardware.tools import NOT_FOUND, Outcome
from hasten.hardware.visibility import hidden_by, hidden_last, visible

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_FIELDS = "uuid,name,driver_version,compute_cap,memory.total,memory.free,compute_mode"
_MEBIBYTE = 2**20
_CONTEXT_BYTES = 300 * _MEBIBYTE  # About what CUDA takes before the first array.


@dataclass(frozen=True)
class _Gpu:
    """A number is None where the card does not say, as with memory shared with the processor."""

    uuid: str
    model: str
    driver: str
    capability: float | None
    memory: int | None
    free: int | None
    mode: str

    @staticmethod
    def of(line: str) -> "_Gpu":
        uuid, model, driver, capability, total, free, mode = map(str.strip, line.split(","))
        memory, left = (int(n) * _MEBIBYTE if n.isdigit() else None for n in (total, free))
        return _Gpu(uuid, model, driver, _leading_number(capability), memory, left, mode)


def _leading_number(text: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", text)
    return float(found[0]) if found else None


def find_nvidia(machine: Machine, cards: list[Card]) -> list[Device]:
    models = [card.model for card in cards if card.vendor == "nvidia"]
    if not (models or machine.system == "win32" or machine.has("dev/nvidiactl", "dev/dxg")):
        return []
    outcome = _ask(machine)
    lines = outcome.output.splitlines()
    gpus = [_Gpu.of(line) for line in lines if line.startswith("GPU-") and line.count(",") == 6]
    if not gpus:
        models = models or ["NVIDIA GPU"] * machine.has("dev/nvidia0")
        fault, ways = _driver_fault(machine, outcome), _roads(machine, "cuda12", {})
        return [Device(f"cuda:{n}", m, "nvidia", None, ways, fault) for n, m in enumerate(models)]
    chosen = machine.environ.get(_VISIBLE)
    if chosen and chosen.startswith("MIG-"):  # A slice of a card, which this query does not list.
        ways, driver = _roads(machine, _extra(gpus[0]), {}), gpus[0].driver
        return [Device("cuda:0", f"{gpus[0].model} slice", "nvidia", None, ways, None, driver)]
    shown = visible(chosen, [gpu.uuid for gpu in gpus])
    devices = []
    for number, position in enumerate(hidden_last(shown, len(gpus))):
        gpu = gpus[position]
        problem = _fault(machine, gpu) if position in shown else hidden_by(_VISIBLE, chosen or "")
        # By UUID, since CUDA and nvidia-smi may count in different orders.
        ways = _roads(machine, _extra(gpu), {_VISIBLE: gpu.uuid})
        driver = f"{gpu.driver} {gpu.uuid}"
        devices.append(
            Device(f"cuda:{number}", gpu.model, "nvidia", gpu.memory, ways, problem, driver)
        )
    return devices


def _ask(machine: Machine) -> Outcome:
    """Free memory changes, so a good answer is never reused. A hang is not waited for twice."""

    def ask() -> Outcome:
        command = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
        return machine.run(command, 15, {})

    return machine.remembered("nvidia-smi", ask, seconds=0)


def _extra(gpu: _Gpu) -> str:
    is_recent = (_leading_number(gpu.driver) or 0) >= 580 and (gpu.capability or 0) >= 7.5
    return "cuda13" if is_recent else "cuda12"


def _roads(machine: Machine, extra: str, variables: dict[str, str]) -> tuple[Road, ...]:
    torch = roads.through_torch(machine, "cuda", "auto", variables)
    if machine.system == "win32":
        return (torch,)
    xla = roads.through_xla(machine, "cuda", extra, variables)
    return xla, torch, roads.through_tensorflow(machine, variables)


def _fault(machine: Machine, gpu: _Gpu) -> Problem | None:
    if gpu.capability is not None and gpu.capability < 5.2:
        cause = f"its compute capability is {gpu.capability}, and JAX needs 5.2"
        return Problem(State.UNSUPPORTED, cause, "Use --device opencl.")
    if (_leading_number(gpu.driver) or 0) < 525:
        cause = f"NVIDIA's driver is {gpu.driver}, and CUDA 12 needs 525"
        return Problem(State.NO_DRIVER, cause, hosts.how_to_install(machine, "nvidia"))
    if gpu.free is not None and gpu.free < _CONTEXT_BYTES:
        fix = hosts.how_to_free(machine, "the program that `nvidia-smi` shows")
        return Problem(State.BUSY, "its memory is full", fix)
    if gpu.mode == "Prohibited":
        cause = "its compute mode is Prohibited"
        return Problem(State.HIDDEN, cause, "Run `sudo nvidia-smi --compute-mode=DEFAULT`.")
    return None


def _driver_fault(machine: Machine, outcome: Outcome) -> Problem:
    if outcome.status is None:
        return Problem(State.NO_ANSWER, f"nvidia-smi {outcome.failure}", "Restart the machine.")
    if "version mismatch" in outcome.output + outcome.errors:
        cause = "NVIDIA's driver was updated, and the old one is still loaded"
        return Problem(State.NO_DRIVER, cause, "Restart the machine.")
    if hosts.is_container(machine):
        fix = hosts.how_to_get_an_accelerator(machine) or "Start it with `docker run --gpus all`."
        return Problem(State.NO_DRIVER, "this container has no working NVIDIA driver", fix)
    cause = f"nvidia-smi {outcome.failure}"
    if outcome.status == NOT_FOUND:
        cause = "NVIDIA's driver is not installed"
    return Problem(State.NO_DRIVER, cause, hosts.how_to_install(machine, "nvidia"))
