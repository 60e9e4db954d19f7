"""How a step's time and memory change with the threads, the batch and the picture's area.

    scaling.py threads|batch|area WORKLOADS_FILE NAME...

NAME is as for profile_step.py. One thread and two take turns in fresh processes, and the best epoch
of each counts. A model and one of ten times the batch or the area take turns in one process, ten
steps against one, and the median ratio counts.
"""

import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROUNDS = 2
FEWEST_TURNS = 3
SECONDS = 4


class Fit:
    """An epoch of `steps`."""

    def __init__(self, work, steps, batch_size):
        rows = np.arange(steps * batch_size) % len(work.x)
        self.model, self.x, self.y = work.model, work.x[rows], work.y[rows]
        self.steps, self.batch_size = steps, batch_size

    def with_tenfold_area(self):
        import keras

        self.x, original = np.tile(self.x, (1, 2, 5, 1)), self.model
        self.model = keras.models.clone_model(original, keras.Input(self.x.shape[1:]))
        self.model.compile_from_config(original.get_compile_config())
        return self

    def step_ms(self):
        start = time.perf_counter()
        self.model.fit(self.x, self.y, self.batch_size, verbose=0)
        return 1e3 * (time.perf_counter() - start) / self.steps

    def multiplications(self):
        from profile_step import multiplications, traced_step

        return multiplications(traced_step(self)[0].eqns)


def in_turns(*fits):
    start, turns = time.perf_counter(), []
    while len(turns) < FEWEST_TURNS or time.perf_counter() < start + SECONDS * len(fits):
        turns.append([fit.step_ms() for fit in fits])
    return turns


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def train(change, workloads, name):
    work = runpy.run_path(workloads)[name]()
    size = work.batch_size
    if change == "threads":
        print(json.dumps(min(in_turns(Fit(work, 3, size)))[0]))
        return
    small, before = Fit(work, 10, size), peak_mb()
    small.step_ms()
    added = peak_mb() - before
    large = Fit(work, 1, 10 * size) if change == "batch" else Fit(work, 1, size).with_tenfold_area()
    large.step_ms()
    memory = (peak_mb() - before) / added
    times = statistics.median(slow / quick for quick, slow in in_turns(small, large))
    print(json.dumps([large.multiplications() / small.multiplications(), times, memory]))


def run(arguments, threads=2):
    cores = sorted(os.sched_getaffinity(0))[:threads]
    hasten = [Path(sys.executable).with_name("hasten"), "run", "--device", "cpu", "--strict"]
    done = subprocess.run(
        [*hasten, __file__, "--train", *arguments],
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if done.returncode:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)


def compare(change, workloads, name):
    arguments = (change, workloads, name)
    if change != "threads":
        return "work {:.1f}x, time {:.1f}x, memory {:.1f}x".format(*run(arguments))
    one, two = np.min([[run(arguments, count) for count in (1, 2)] for _ in range(ROUNDS)], axis=0)
    return f"{one:.1f} ms on one thread, {two:.1f} on two: {two / one:.2f}"


match sys.argv[1:]:
    case ["--train", *given]:
        train(*given)
    case ["threads" | "batch" | "area" as change, workloads, *names] if names:
        for name in names:
            print(f"{name:12} {compare(change, workloads, name)}", flush=True)
    case _:
        sys.exit(__doc__)
