"""Sets the portable engine beside PlaidML 0.7 with Keras 2.2.4, on the same OpenCL device.

    python benchmarks/against_plaidml.py

It is for an idle Linux machine whose only OpenCL device is PoCL. It shares PlaidML's environment
with `hasten bench --frameworks`, and building that takes micromamba and a C compiler.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from hasten.base.cache import Cache
from hasten.bench.frameworks.environments import PLAIDML
from hasten.bench.frameworks.plaidml import plaidml_variables

MODELS = ("mnist_cnn", "cifar_cnn")
TARGET = 4
STEP_TIME = Path(__file__).with_name("step_time.py")


def output(command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\nThis failed: {' '.join(map(str, command))}")
    return done.stdout.splitlines()[-1]


def main():
    folder = PLAIDML.ready_in(Cache.of_user().room("frameworks"), print)
    env = os.environ | plaidml_variables(folder, is_processor=True)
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
