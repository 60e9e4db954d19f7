"""Scripts and checks for the tests of several workers."""

import time

import psutil

from support.commands import NO_TENSORFLOW

RANK = """
import os, signal, sys, time
from pathlib import Path
rank = int(os.environ.get("HASTEN_WORKER", "0/1").partition("/")[0])
"""
SMALL = (
    NO_TENSORFLOW
    + RANK
    + """
import keras
import numpy as np
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, y = np.random.rand(12, 3), np.random.rand(12)
"""
)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running_in(path):
    """The processes that were started in this folder."""
    every = psutil.process_iter(["cwd", "status"])
    return [p for p in every if p.info["cwd"] == str(path) and p.info["status"] != "zombie"]
