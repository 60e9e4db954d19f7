"""How a step's time and memory change with the threads, the batch and the picture's area.

    scaling.py threads|batch|area WORKLOADS_FILE NAME... [--rounds N]

Compares one thread with two, or the model with one of ten times the batch or the area. NAME is as
for profile_step.py. Each run is a fresh `hasten run`, and the best epoch of any run counts.
"""

import argparse
import json
import os
import resource
import runpy
import subprocess
import sys
import time
from pathlib import Path

STEPS = 3
SECONDS = 3


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def with_tenfold_area(keras, model):
    _, height, width, channels = model.input_shape
    larger = keras.models.clone_model(model, keras.Input((2 * height, 5 * width, channels)))
    larger.compile_from_config(model.get_compile_config())
    return larger


def train(workloads, name, enlarged):
    import keras
    import numpy as np

    work = runpy.run_path(workloads)[name]()
    model, batch_size = work.model, work.batch_size * (10 if enlarged == "batch" else 1)
    rows = np.arange(STEPS * batch_size) % len(work.x)
    x, y, marks = work.x[rows], work.y[rows], []
    if enlarged == "area":
        model, x = with_tenfold_area(keras, model), np.tile(x, (1, 2, 5, 1))

    def mark(*_):
        marks.append(time.perf_counter())
        model.stop_training = len(marks) > 1 and marks[-1] - marks[0] > SECONDS

    before, clock = resident_mb(), keras.callbacks.LambdaCallback(on_epoch_end=mark)
    model.fit(x, y, batch_size, 1000, verbose=0, callbacks=[clock])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([1e3 * min(np.diff(marks)) / STEPS, peak - before]))


def measure(workloads, name, enlarged="", threads=2):
    """Milliseconds a step, and the megabytes that `fit` adds."""
    cores = sorted(os.sched_getaffinity(0))[:threads]
    hasten = [Path(sys.executable).with_name("hasten"), "run", "--device", "cpu", "--strict"]
    done = subprocess.run(
        [*hasten, __file__, "--train", workloads, name, enlarged],
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if done.returncode:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("change", choices=("threads", "batch", "area"))
    parser.add_argument("workloads")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    pair = (
        [{"threads": 1}, {}] if options.change == "threads" else [{}, {"enlarged": options.change}]
    )
    for name in options.names:
        runs = [
            [measure(options.workloads, name, **each) for each in pair]
            for _ in range(options.rounds)
        ]
        (ms, mb), (new_ms, new_mb) = (
            map(min, zip(*each, strict=True)) for each in zip(*runs, strict=True)
        )
        print(f"{name:12} {ms:7.1f} to {new_ms:7.1f} ms ({new_ms / ms:.2f})", end="")
        print(f"  {mb:5.0f} to {new_mb:5.0f} MB ({new_mb / mb:.1f})", flush=True)


if __name__ == "__main__":
    train(*sys.argv[2:]) if sys.argv[1:2] == ["--train"] else main()
