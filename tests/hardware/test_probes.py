"""Real child processes, on the devices that every machine has."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import HASTEN

from hasten.base.cache import Cache
from hasten.engines import probe
from hasten.hardware import opencl_drivers
from hasten.hardware.machine import Machine
from hasten.hardware.probes import probed
from hasten.hardware.tools import run_tool

POCL = Path("/etc/OpenCL/vendors/pocl.icd")
needs_pocl = pytest.mark.skipif(not POCL.exists(), reason="PoCL is not installed")


@pytest.mark.parametrize(
    ("library", "target"), [("xla", "cpu"), ("torch", "cpu"), ("tensorflow", "CPU")]
)
def test_each_library_agrees_with_numpy(library, target, capsys):
    pytest.importorskip(library.replace("xla", "jax"))
    assert probe.main(library, target) == 0
    assert json.loads(capsys.readouterr().out)["is_right"]


@pytest.mark.parametrize("spoil", [np.zeros_like, np.flipud, lambda x: x * np.nan, np.transpose])
def test_a_wrong_result_is_not_ready(spoil, monkeypatch):
    real = probe._work
    monkeypatch.setattr(probe, "_work", lambda *a: probe.Work(lambda: spoil(real(*a).run())))
    assert probe.main("xla", "cpu") == 1


def test_a_platform_that_is_not_there_does_not_pass_on_the_processor():
    assert probe.main("xla", "rocm") == 1


def test_a_program_that_hangs_is_stopped():
    assert run_tool([sys.executable, "-c", "import time; time.sleep(60)"], 0.2, {}).status is None


def test_devices_lists_the_processor_and_then_remembers(folder):
    folder.write("jax.py", "raise SystemExit('not the real one')")
    folder.write("no-drivers/empty", "")
    variables = {"OCL_ICD_VENDORS": folder.path / "no-drivers"}
    listing = json.loads(folder.run(HASTEN, "devices", "--json", **variables).stdout)
    cpu = listing["devices"][0]
    assert (listing["version"], cpu["name"], cpu["state"], cpu["fix"]) == (1, "cpu", "ready", None)
    assert list(cpu) == ["name", "kind", "model", "memory", "state", "cause", "fix"]

    folder.write(
        "watched.py",
        """
        import sys
        from hasten.commands.main import main
        started = []
        sys.addaudithook(lambda event, a: event == "subprocess.Popen" and started.append(a[1]))
        main(["devices"])
        assert not [command for command in started if sys.executable in command], started
        assert not {"jax", "numpy"} & set(sys.modules)
        """,
    )
    again = folder.python("watched.py", **variables)
    assert again.returncode == 0, again.stderr
    assert again.stdout.splitlines()[1].endswith("ready")


@needs_pocl
def test_pocl_is_ready_beside_drivers_that_crash_and_hang(tmp_path, monkeypatch):
    pytest.importorskip("tinygrad", reason="tinygrad is not installed")
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler to build a bad driver with")
    for name, action in {"crashes": "abort()", "hangs": "pause()"}.items():
        source = "#include <stdlib.h>\n#include <unistd.h>\n"
        source += f"__attribute__((constructor)) static void load(void) {{ {action}; }}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / f"{name}.so"]
        subprocess.run(command, input=source, text=True, check=True)
        (tmp_path / f"{name}.icd").write_text(f"{tmp_path / name}.so\n")
    shutil.copy(POCL, tmp_path)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(opencl_drivers, "_SECONDS", 5)
    machine = dataclasses.replace(Machine.here(), cache=Cache(None))

    pocl, crashes, hangs = probed(machine, opencl_drivers.find_opencl(machine, []))

    assert (pocl.name, pocl.is_processor, pocl.problem) == ("opencl:0", True, None)
    assert (crashes.state, hangs.state) == ("broken", "no answer")
    assert str(tmp_path / "hangs.icd") in hangs.problem.fix
