"""Sets the portable engine beside PlaidML 0.7 with Keras 2.2.4, on the same OpenCL device.

    python benchmarks/against_plaidml.py ENVIRONMENT

It is for an idle Linux machine whose only OpenCL device is PoCL. If the folder ENVIRONMENT does not
exist, PlaidML is installed there, which takes micromamba and a C compiler.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

MODELS = ("mnist_cnn", "cifar_cnn")
TARGET = 4
STEP_TIME = Path(__file__).with_name("step_time.py")
PACKAGES = ["plaidml-keras==0.7.0", "keras==2.2.4", "h5py<3"]
# PlaidML hides devices that are processors, so this says of each that it is a GPU.
DISGUISE = """
#include <dlfcn.h>
#include <stddef.h>
typedef int Info(void *, unsigned, size_t, void *, size_t *);
int clGetDeviceInfo(void *device, unsigned key, size_t size, void *answer, size_t *length) {
    Info *real = (Info *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetDeviceInfo");
    int status = real(device, key, size, answer, length);
    if (key == 0x1000 && answer) *(unsigned long *)answer = 4;
    return status;
}
"""


def install(folder):
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.7", "pip"],
        check=True,
    )
    subprocess.run([folder / "bin/pip", "install", "--quiet", *PACKAGES], check=True)


def plaidml_environment(folder):
    """PlaidML gets its settings for AMD's GPUs. It has none for a processor."""
    (folder / "disguise").mkdir(exist_ok=True)
    library = ["-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]
    command = ["cc", "-xc", "-", *library, "-o", folder / "disguise/libOpenCL.so"]
    subprocess.run(command, input=DISGUISE, text=True, check=True)
    settings = folder / "share/plaidml/experimental.json"
    settings.write_text(
        settings.read_text().replace("Advanced Micro Devices.*", "AuthenticAMD|GenuineIntel")
    )
    env = os.environ | {
        "KERAS_BACKEND": "plaidml.keras.backend",
        "LD_LIBRARY_PATH": str(folder / "disguise"),
        "PLAIDML_EXPERIMENTAL": "1",
        "PLAIDML_NATIVE_PATH": str(folder / "lib/libplaidml.so"),
        "RUNFILES_DIR": str(settings.parent),
    }
    listing = "import plaidml as p; print(*(d.id.decode() for d in p.devices(p.Context(), 99)))"
    devices = output([folder / "bin/python", "-c", listing], env).split()
    return env | {"PLAIDML_DEVICE_IDS": next(each for each in devices if each.startswith("opencl"))}


def output(command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\nThis failed: {' '.join(map(str, command))}")
    return done.stdout.splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("environment", type=Path)
    folder = parser.parse_args().environment.absolute()
    if not folder.exists():
        install(folder)
    env = plaidml_environment(folder)
    hasten = [sys.executable, "-m", "hasten", "run", "--device", "opencl", "--strict"]
    ratios = []
    for model in MODELS:
        theirs = json.loads(output([folder / "bin/python", STEP_TIME, model], env))
        ours = json.loads(output([*hasten, STEP_TIME, model]))
        for name, run in (("PlaidML", theirs), ("hasten", ours)):
            losses = f"loss {run['losses'][0]:.2f} to {run['losses'][-1]:.2f}"
            times = f"{1000 * run['step_s']:6.0f} ms, first step {run['first_s']:.0f} s"
            print(f"{model} {name:8} {times}, {losses}")
        ratios.append(theirs["step_s"] / ours["step_s"])
        print(f"{model} {ratios[-1]:.1f}x", flush=True)
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
