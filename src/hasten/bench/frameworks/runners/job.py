"""What every runner shares: the model's description, its weights, the batch and the stopwatch.

The runners run in each framework's own environment, so this folder keeps to Python 3.6 and NumPy.

    RUNNER.py INPUTS.npz WORKERS

What a runner needs for more than one worker stands under `if WORKERS > 1:`, where it is counted.
"""

import json
import os
import resource
import sys
import time
from pathlib import Path

WORKERS = int(sys.argv[2])
_ORDER = json.loads(os.environ["_HASTEN_RUNNER"])
_RANKS = map(os.environ.get, ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK", "HASTEN_WORKER"))
_OWN_RANK = next(filter(None, _RANKS), None)
RANK = int((_OWN_RANK or "0").partition("/")[0])
_PROCESSES = WORKERS if _OWN_RANK else 1
THREADS = max(1, int(os.environ["_HASTEN_CORES"]) // _PROCESSES)
# These are read when a library is loaded, so they are set before any is.
for _name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_name] = str(THREADS)
# The MKL in CNTK, PaddlePaddle and iDeep runs slow code on AMD's processors, unless told of AVX2.
_CPU = Path("/proc/cpuinfo")
if _CPU.exists() and {"AuthenticAMD", "avx2"} <= set(_CPU.read_text().split()):
    os.environ["MKL_DEBUG_CPU_TYPE"] = "5"

import numpy as np  # noqa: E402

_INPUTS = np.load(sys.argv[1])
RATE, EPSILON = 0.001, 1e-7
BATCH = len(_INPUTS["y"])
_LEAST_STEPS = 4


def _turned(array, axes):
    """Keras pads a strided convolution at the far edge, and the others at the near one.

    Turning both the images and the kernels by half a circle makes those the same sum, at no cost.
    """
    return np.ascontiguousarray(np.flip(array, axes))


def layers(channels_first):
    """For each convolution: the rate of the dropout before it, its stride, kernel and bias."""
    for number, (rate, stride) in enumerate(zip(_INPUTS["dropouts"], _INPUTS["strides"])):
        kernel, bias = _INPUTS[f"kernel{number}"], _INPUTS[f"bias{number}"]
        if channels_first:
            kernel = _turned(kernel.transpose(3, 2, 0, 1), (2, 3))
        yield float(rate), int(stride), kernel, bias


def batch(channels_first):
    x = _INPUTS["x"]
    return _turned(x.transpose(0, 3, 1, 2), (2, 3)) if channels_first else x, _INPUTS["y"]


def share(array):
    """This process's part of a batch."""
    return np.array_split(array, _PROCESSES)[RANK]


class Stopwatch:
    """Make it just before the first update. It ends the process once it has timed enough."""

    def __init__(self, first_loss, versions):
        self.answer = {"first_loss": float(first_loss), "versions": versions}
        self.answer.update(blocks=[], batch_size=BATCH, workers=WORKERS, precision="float32")
        self.started = self.mark = time.perf_counter()

    def step_ends(self, loss):
        """`loss` must be a plain number, read after the whole update has been computed."""
        now, blocks = time.perf_counter(), self.answer["blocks"]
        blocks.append([1, now - self.mark, now - self.started, float(loss)])
        if RANK == 0 and len(blocks) > 1:
            is_timed = len(blocks) >= _LEAST_STEPS and now - self.started >= self.enough_s()
            if is_timed or time.time() + blocks[-1][1] > _ORDER["deadline"]:
                self.leave()
        self.mark = now

    def enough_s(self):
        return self.answer["blocks"][0][1] + _ORDER["seconds"]

    def leave(self):
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit * _PROCESSES
        draft = Path(_ORDER["answer"] + ".draft")
        draft.write_text(json.dumps(dict(self.answer, is_final=True, peak_bytes=peak)))
        draft.replace(_ORDER["answer"])
        os._exit(0)

    def run(self, update):
        while True:
            self.step_ends(update())
