"""Machines that are not here: written /sys trees, and what their programs would print."""

import json
from pathlib import Path

from hasten.base.cache import Cache
from hasten.hardware.machine import Machine
from hasten.hardware.tools import NOT_FOUND, Outcome

T4 = "GPU-aaaa1111, Tesla T4, 580.82.07, 7.5, 15360, 15095, Default"
P100 = "GPU-bbbb2222, Tesla P100-PCIE-16GB, 580.82.07, 6.0, 16384, 16270, Default"
RIGHT = Outcome(0, '{"is_right": true, "memory": null}')
WRONG = Outcome(1, '{"is_right": false, "memory": null}')
M2 = {"sppci_model": "Apple M2", "spdisplays_mtlgpufamilysupport": "spdisplays_metal3"}


class Rig:
    """`answers` holds an outcome by program, or by a probe's target, or by its visible GPU."""

    def __init__(self, path, system="linux"):
        self.root, self.system = Path(path, "root"), system
        self.environ, self.answers, self.calls, self.now = {}, {}, [], 0
        self._slots = 0
        self.write("etc/os-release", "ID=ubuntu\nID_LIKE=debian\n")
        self.write("proc/meminfo", "MemTotal: 8000000 kB\n")
        self.install("jax-0.10.2").opencl()

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self

    def install(self, *packages):
        for package in packages:
            self.write(f"site/{package}.dist-info/METADATA")
        return self

    def pci(self, vendor, device, kind=0x030000):
        self._slots += 1
        fields = {"vendor": f"{vendor:#06x}", "device": f"{device:#06x}", "class": f"{kind:#08x}"}
        for name, text in fields.items():
            self.write(f"sys/bus/pci/devices/0000:00:{self._slots:02x}.0/{name}", f"{text}\n")
        return self

    def nvidia(self, *lines):
        self.answers["nvidia-smi"] = Outcome(0, "\n".join(lines))
        return self.write("dev/nvidiactl")

    def tpu(self, chips=1):
        for chip in range(chips):
            self.pci(0x1AE0, 0x63, 0xFF0000).write(f"dev/vfio/{chip}")
        return self

    def radeon(self):
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{nodes}/0/properties", "cpu_cores_count 16\nsimd_count 0\n")
        gpu = "cpu_cores_count 0\nsimd_count 192\ngfx_target_version 110000\ndevice_id 29772\n"
        self.write(f"{nodes}/1/properties", gpu)
        self.write(f"{nodes}/1/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 25753026560\n")
        return self.pci(0x1002, 0x744C).write("dev/kfd")

    def mac(self, *cards):
        self.system = "darwin"
        self.answers["system_profiler"] = Outcome(0, json.dumps({"SPDisplaysDataType": cards}))
        return self

    def windows(self, name, ids):
        self.system = "win32"
        adapters = [{"Name": name, "PNPDeviceID": f"PCI\\{ids}&SUBSYS_00000000&REV_A1\\4&1"}]
        self.answers["powershell"] = Outcome(0, json.dumps(adapters))
        return self

    def opencl(self, *devices):
        """Each is a model and a vendor. One with no vendor is a processor."""
        rows = [
            {"model": m, "vendor": v, "driver": "1", "memory": 2**30, "is_processor": not v}
            for m, v in devices
        ]
        self.answers["hasten.hardware.opencl_listing"] = Outcome(0, f"noise\n{json.dumps(rows)}\n")
        return self

    def _run(self, command, seconds, variables):
        name = command[3] if "-m" in command else Path(command[0]).name
        if name == "hasten.engines.probe":
            self.calls.append(f"probe {command[4]} {command[5]}")
            by_gpu = self.answers.get(variables.get("CUDA_VISIBLE_DEVICES"))
            return by_gpu or self.answers.get(command[5], RIGHT)
        self.calls.append(name)
        return self.answers.get(name, Outcome(NOT_FOUND))

    def machine(self, is_fresh=False):
        cache, site = Cache(self.root.parent / "cache"), [str(self.root / "site")]
        return Machine(
            self.root, self.system, self.environ, self._run, cache, site, is_fresh, lambda: self.now
        )
