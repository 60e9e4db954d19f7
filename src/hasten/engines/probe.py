"""Runs a few convolutions and a product on one device, and compares them with NumPy's.

    python -m hasten.engines.probe LIBRARY TARGET [--measure]

It prints one line of JSON. Each library is imported only if it is the one asked for.
"""

import contextlib
import importlib
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hasten.hardware.machine import BUSY

_LAYERS = 3
# A TPU multiplies float32 in bf16, and recent NVIDIA cards in TF32. Faults are far larger.
_TOLERANCE = 0.03
_MEASURED_SECONDS = 0.5
_TAKEN = re.compile(r"already in use|busy|lockfile|out.of.memory|RESOURCE_EXHAUSTED", re.I)


@dataclass(frozen=True)
class Work:
    """`run` waits for the result. `memory` is the device's, where only the library knows it."""

    run: Callable[[], Any]
    memory: int | None = None


def inputs(batch: int, side: int, channels: int) -> list[Any]:
    """Images, a 3x3 kernel and a matrix, scaled so that values stay near 1."""
    random = np.random.default_rng(0)
    images = random.standard_normal((batch, side, side, channels))
    kernel = random.standard_normal((3, 3, channels, channels)) / (2 * channels**0.5)
    features = (side - 2 * _LAYERS) ** 2 * channels
    matrix = random.standard_normal((features, 10)) / features**0.5
    return [array.astype(np.float32) for array in (images, kernel, matrix)]


def is_right(result: Any, arrays: Sequence[Any]) -> bool:
    images, kernel, matrix = (array.astype(np.float64) for array in arrays)
    for _ in range(_LAYERS):
        windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(1, 2))
        images = np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows, kernel), 0)
    expected = images.reshape(len(images), -1) @ matrix
    return np.shape(result) == expected.shape and bool(
        np.abs(result - expected).max() <= _TOLERANCE * np.abs(expected).max()
    )


def _on_jax(library: str, target: str, arrays: Sequence[Any]) -> Work:
    import jax

    def network(images: Any, kernel: Any, matrix: Any) -> list[Any]:
        for _ in range(_LAYERS):
            layout = ("NHWC", "HWIO", "NHWC")
            images = jax.lax.conv_general_dilated(
                images, kernel, (1, 1), "VALID", dimension_numbers=layout
            )
            images = jax.numpy.maximum(images, 0)
        return [images.reshape(len(images), -1) @ matrix]

    run: Callable[..., Sequence[Any]] = jax.jit(network)
    if library == "portable":
        from hasten.engines.portable.engine import PortableEngine

        run = PortableEngine(target).prepare(jax.make_jaxpr(network)(*arrays), {}).run
    else:
        arrays = jax.device_put(arrays, jax.local_devices(backend=target)[0])
    if library == "cpu":
        from hasten.engines.cpu.engine import CpuEngine
        from hasten.engines.protocol import Declined

        with contextlib.suppress(Declined):  # Training falls back to XLA there too.
            run = jax.jit(CpuEngine().prepare(jax.make_jaxpr(network)(*arrays), {}).run)
    return Work(lambda: np.asarray(run(*arrays)[0]))


def _on_torch(target: str, arrays: Sequence[Any]) -> Work:
    torch = importlib.import_module("torch")
    images, kernel, matrix = (torch.from_numpy(array).to(target) for array in arrays)

    def run() -> Any:
        values = images.permute(0, 3, 1, 2)
        for _ in range(_LAYERS):
            values = torch.nn.functional.conv2d(values, kernel.permute(3, 2, 0, 1)).relu()
        return (values.permute(0, 2, 3, 1).flatten(1) @ matrix).cpu().numpy()

    is_intel = target.startswith("xpu")
    return Work(run, torch.xpu.get_device_properties(target).total_memory if is_intel else None)


def _on_tensorflow(target: str, arrays: Sequence[Any]) -> Work:
    tf = importlib.import_module("tensorflow")
    if not tf.config.list_physical_devices(target):  # It would use the CPU without a word.
        raise RuntimeError(f"TensorFlow sees no {target}")

    def run() -> Any:
        images, kernel, matrix = arrays
        with tf.device(target):
            for _ in range(_LAYERS):
                images = tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "VALID"))
            return tf.matmul(tf.reshape(images, (len(images), -1)), matrix).numpy()

    return Work(run)


def _work(library: str, target: str, arrays: Sequence[Any]) -> Work:
    if library == "torch":
        return _on_torch(target, arrays)
    if library == "tensorflow":
        return _on_tensorflow(target, arrays)
    return _on_jax(library, target, arrays)


def _seconds(work: Work) -> float:
    """The best of at least three runs, of which the first compiles."""
    work.run()
    times: list[float] = []
    while len(times) < 2 or sum(times) < _MEASURED_SECONDS:
        start = time.perf_counter()
        work.run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(library: str, target: str, *flags: str) -> int:
    try:
        work = _work(library, target, arrays := inputs(batch=3, side=11, channels=16))
        answer: dict[str, Any] = {"is_right": is_right(work.run(), arrays), "memory": work.memory}
        if answer["is_right"] and "--measure" in flags:
            large = inputs(batch=32, side=16, channels=128)
            answer["seconds"] = _seconds(_work(library, target, large))
    except Exception as error:
        print(f"\n{' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return BUSY if _TAKEN.search(str(error)) else 1
    print(f"\n{json.dumps(answer)}", flush=True)
    return 0 if answer["is_right"] else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
