"""Times the candidates for a kernel on the device itself, once, and remembers the quickest."""

import math
from collections.abc import Sequence

import numpy as np

from hasten.base.cache import Cache
from hasten.engines.portable.device import Device
from hasten.engines.portable.kernel import Launch

_RUNS = 2


def quickest(device: Device, candidates: Sequence[Launch]) -> Launch:
    if len(candidates) == 1:
        return candidates[0]

    def measure() -> bytes:
        return bytes([np.argmin([_seconds(device, each) for each in candidates])])

    outline = [(each.body, each.groups, each.items) for each in candidates]
    return candidates[
        Cache.of_user().get_or_make(f"tuning {device.identity} {outline}", measure)[0]
    ]


def _seconds(device: Device, launch: Launch) -> float:
    """On zeros, which all its buffers share."""
    count = len(launch.buffers)
    bases = tuple(range(count)) if count <= device.target.dialect.most_buffers else (0,) * count
    zeros = device.upload(np.zeros(max(4 * count, *(n.nbytes for n in launch.buffers)), np.uint8))
    table = device.upload(np.zeros(count, np.uint32))
    arguments = [*[zeros.handle] * (max(bases) + 1), table.handle]
    sizes = {"global_size": launch.groups, "local_size": launch.items, "vals": (0,)}
    try:
        with device.lock:
            program = device.program(launch, bases)
            return float(min(program(*arguments, **sizes, wait=True) for _ in range(_RUNS)))
    except Exception:  # Too few registers, or too little shared memory.
        return math.inf
