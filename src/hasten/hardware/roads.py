"""The road through each library, with the Python package that it lacks here, if any."""

import re
from collections.abc import Mapping

from hasten.hardware.device import Problem, Road, State
from hasten.hardware.hosts import notebook_host
from hasten.hardware.machine import Machine


def through_xla(machine: Machine, platform: str, extra: str, variables: Mapping[str, str]) -> Road:
    """`extra` is the one of JAX's that brings the plugin."""
    pattern = "libtpu.*" if platform == "tpu" else rf"jax_{platform}\d+_plugin"
    problem = None
    if not any(re.fullmatch(pattern, name) for name in machine.packages):
        # Without the version, pip may move JAX to one that hasten does not run on.
        version = f"=={machine.packages['jax']}" if "jax" in machine.packages else ""
        cause = f"JAX's {platform.upper()} plugin is not installed"
        problem = _lacking(machine, cause, f"pip install 'jax[{extra}]{version}'")
    # Callbacks into Python need the CPU as well.
    return Road("xla", platform, {**variables, "JAX_PLATFORMS": f"{platform},cpu"}, problem)


def through_torch(
    machine: Machine, target: str, build: str | None, variables: Mapping[str, str]
) -> Road:
    """`build` is uv's name for the one that drives the device. None means the usual one."""
    version, problem = machine.packages.get("torch"), None
    if version is None or (build and _is_other_build(machine, version, build)):
        cause = "PyTorch is not installed"
        if version:
            cause = f"PyTorch {version} is not built for it"
        with_uv = f"uv pip install --reinstall-package torch --torch-backend={build} torch"
        commands = ["pip install uv", with_uv] if build else ["pip install torch"]
        problem = _lacking(machine, cause, *commands)
    return Road("torch", target, {**variables, "KERAS_TORCH_DEVICE": target}, problem)


def _is_other_build(machine: Machine, version: str, build: str) -> bool:
    # A version with no suffix is the default build, which has CUDA on Linux alone.
    suffix = version.partition("+")[2] or ("cu" if machine.system == "linux" else "cpu")
    named = re.match("cpu|cu|rocm|xpu", suffix)
    return named is not None and not build.replace("auto", "cu").startswith(named[0])


def through_tensorflow(machine: Machine, variables: Mapping[str, str]) -> Road:
    problem = None
    if "tensorflow" not in machine.packages:
        cause = "TensorFlow's GPU build is not installed"
        problem = _lacking(machine, cause, "pip install 'tensorflow[and-cuda]'")
    return Road("tensorflow", "GPU", variables, problem)


def through_portable(machine: Machine, name: str, variables: Mapping[str, str]) -> Road:
    version, problem = machine.packages.get("tinygrad"), None
    if version is None or not version.startswith("0.14."):
        cause = f"tinygrad is {version}, not 0.14" if version else "tinygrad is not installed"
        problem = _lacking(machine, cause, "pip install 'tinygrad>=0.14,<0.15'")
    return Road("portable", name, {**variables, "JAX_PLATFORMS": "cpu"}, problem)


def _lacking(machine: Machine, cause: str, *commands: str) -> Problem:
    steps = [f"`{command}`" for command in commands]
    if machine.system == "win32":  # Its command prompt knows only double quotes.
        steps = [step.replace("'", '"') for step in steps]
    if notebook_host(machine):
        steps = [*(f"`%{step[1:]}" for step in steps), "restart the kernel"]
    return Problem(State.NO_PACKAGE, cause, f"Run {', then '.join(steps)}.")
