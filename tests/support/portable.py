"""The first OpenCL device, which is PoCL on a machine with no GPU."""

import dataclasses
import os

import jax
import numpy as np
import pytest

from hasten.engines.portable.engine import PortableEngine
from hasten.hardware.opencl import find_opencl_devices

os.environ["POCL_CACHE_DIR"] = f"{os.environ['HASTEN_CACHE_DIR']}-pocl"


def opencl(as_gpu=False):
    """With `as_gpu`, its kernels are those for a GPU: teams of items that share memory."""
    pytest.importorskip("tinygrad")
    if not find_opencl_devices():
        pytest.skip("there is no OpenCL device: install pocl-opencl-icd")
    engine = PortableEngine("opencl:0")
    if as_gpu:
        engine.target = dataclasses.replace(engine.target, is_processor=False)
    return engine


def on_device(engine, function, *arguments):
    prepared = engine.prepare(jax.make_jaxpr(function)(*arguments), {})
    assert not prepared.fallbacks
    return list(map(np.asarray, prepared.run(*arguments)))
