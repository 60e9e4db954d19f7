"""AMD's cards, from the topology that the kernel's compute driver (KFD) shows."""

import dataclasses
import os
import re
from pathlib import Path

from hasten.hardware import hosts, roads
from hasten.hardware.cards import Card
from hasten.hardware.device import Device, Problem, Road, State
from hasten.hardware.machine import Machine
from hasten.hardware.system_files import names_in, text_of
from hasten.hardware.visibility import hidden_by, hidden_last, visible

_NODES = "sys/class/kfd/kfd/topology/nodes"


def find_amd(machine: Machine, cards: list[Card]) -> list[Device]:
    """A card with no node is left to OpenCL."""
    top = machine.root / _NODES
    folders = [top / name for name in sorted(names_in(top), key=lambda name: (len(name), name))]
    nodes = [(f, node) for f in folders if (node := _properties(f)).get("simd_count")]
    if not nodes:
        return []
    # The runtime picks first, and HIP picks among what is left.
    first, environ = "ROCR_VISIBLE_DEVICES", machine.environ
    second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    left = visible(environ.get(first), [f"GPU-{n.get('unique_id', 0):016x}" for _, n in nodes])
    shown = [left[each] for each in visible(environ.get(second), [""] * len(left))]
    rocm = text_of(_rocm_folder(machine) / ".info/version").strip()
    models = {card.product: card.model for card in cards if card.vendor == "amd"}
    devices = []
    for number, position in enumerate(hidden_last(shown, len(nodes))):
        folder, node = nodes[position]
        if position in shown:
            fault, variables = _fault(machine), {"HIP_VISIBLE_DEVICES": str(left.index(position))}
        else:
            variable = second if position in left else first
            fault, variables = hidden_by(variable, environ[variable]), {}
        model = f"{models.get(node.get('device_id', 0), 'AMD GPU')}, {_architecture(node)}"
        memory = _properties(folder / "mem_banks/0").get("size_in_bytes")
        ways = _roads(machine, rocm, variables)
        devices.append(Device(f"rocm:{number}", model, "amd", memory, ways, fault, rocm))
    return devices


def _properties(folder: Path) -> dict[str, int]:
    pairs = re.findall(r"(?m)^(\w+) (\d+)$", text_of(folder / "properties"))
    return {key: int(value) for key, value in pairs}


def _architecture(node: dict[str, int]) -> str:
    version = node.get("gfx_target_version", 0)
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def _rocm_folder(machine: Machine) -> Path:
    return machine.root / (machine.environ.get("ROCM_PATH") or "opt/rocm").lstrip("/")


def _roads(machine: Machine, rocm: str, variables: dict[str, str]) -> tuple[Road, ...]:
    xla = roads.through_xla(machine, "rocm", "rocm7-local", variables)
    if not rocm.startswith("7."):
        cause = f"ROCm is {rocm}, and JAX needs 7" if rocm else "ROCm is not installed"
        fix = "Run `sudo amdgpu-install --usecase=rocm` from ROCm 7, or use --device opencl."
        xla = dataclasses.replace(xla, problem=Problem(State.NO_DRIVER, cause, fix))
    return xla, roads.through_torch(machine, "cuda", "rocm7.2", variables)


def _fault(machine: Machine) -> Problem | None:
    if not machine.has("dev/kfd"):
        fix = "Run `sudo modprobe amdgpu`."
        if hosts.is_container(machine):
            fix = "Start the container with `docker run --device /dev/kfd --device /dev/dri`."
        return Problem(State.NO_DRIVER, "/dev/kfd is missing", fix)
    if not os.access(machine.root / "dev/kfd", os.R_OK | os.W_OK):
        fix = "Run `sudo usermod -aG render,video $USER`, then log in again."
        return Problem(State.NO_DRIVER, "you may not open /dev/kfd", fix)
    return None
