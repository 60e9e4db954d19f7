"""Measures several workers, on an idle Linux machine with two cores or more.

workers.py [speed] [losses] [kills] [prediction]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

HASTEN = str(Path(sys.executable).with_name("hasten"))
SCRIPT = str(Path(__file__).with_name("workers_script.py").resolve())
MODELS = ("all_cnn", "cifar_cnn")
COUNTS = (1, 2, 4, 8, 16, 32, 64)
# Bits a second and seconds for a message. These are assumptions, not measurements.
NETWORKS = {"10 Gbit/s": (10e9, 50e-6), "100 Gbit/s": (100e9, 10e-6)}


def start(workers, *words, flags=()):
    """Each worker gets one core, while there are enough."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    command = ["taskset", "-c", cores, HASTEN, "run", "--strict", f"--workers={workers}", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen([*command, SCRIPT, *map(str, words)], text=True, **pipes)


def result(process):
    output, errors = process.communicate()
    return sys.exit(errors) if process.returncode else json.loads(output)


def speed():
    for model in MODELS:
        rounds = [[result(start(n, "speed", model, 1))["seconds"][0] for n in (1, 2)] for _ in "12"]
        one, two = np.min(rounds, 0)
        print(f"{model}: {1e3 * one:.0f} ms on one, {1e3 * two:.0f} on two: {two / one:.2f}")


def losses():
    one = np.array(result(start(1, "losses", 1))["losses"])
    for workers in (2, 3):
        apart = np.abs(result(start(workers, "losses", 1))["losses"] - one).max()
        print(f"{workers} workers: {len(one)} losses within {apart:.1e} of one worker's")


def kills():
    """SIGKILL goes to the launcher or to a worker, at a moment that may be inside a save."""
    epochs, chance = 20, random.Random(0)
    flags = "--checkpoint=kept", "--checkpoint-every=0.1"
    unbroken = result(start(2, "losses", epochs))
    for _ in range(10):
        Path("training").unlink(missing_ok=True)
        launcher = start(2, "losses", epochs, flags=flags)
        while not Path("training").exists():
            if launcher.poll() is not None:
                sys.exit(f"It ended before it could be killed.\n{launcher.stderr.read()}")
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.6))
        everyone = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children()]
        chance.choice(everyone).kill()
        launcher.communicate()
    resumed = result(start(2, "losses", epochs, flags=flags))
    is_same = resumed["weights"] == unbroken["weights"]
    steps = f"{len(resumed['losses'])} of {len(unbroken['losses'])} steps"
    print(f"after 10 kills, with {steps} left: {'the same' if is_same else 'OTHER'} weights")


def prediction():
    """A step on one worker's rows, measured, and then a ring all-reduce of the gradients."""
    for model in MODELS:
        found = result(start(1, "speed", model, *COUNTS))
        size, seconds, counts = (
            found["gradient_bytes"],
            np.array(found["seconds"]),
            np.array(COUNTS),
        )
        print(f"{model}, {size / 1e6:.1f} MB of gradients, on {COUNTS} workers")
        print("  measured compute, ms:", (1e3 * seconds).round(1).tolist())
        for name, (rate, delay) in NETWORKS.items():
            step = seconds + 2 * (counts - 1) * (8 * size / counts / rate + delay)
            print(f"  PREDICTED speed-up at {name}:", (step[0] / step).round(1).tolist())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, losses, kills, prediction)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()
