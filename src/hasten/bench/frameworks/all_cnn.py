"""All-CNN-C (Springenberg et al., arXiv 1412.6806): its inputs, and its first loss by NumPy."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BATCH_SIZE = 100
UPDATES = 10_000
# For each convolution: the dropout before it, its filters, its size and its stride.
_LAYERS = (
    (0.2, 96, 3, 1),
    (0, 96, 3, 1),
    (0, 96, 3, 2),
    (0.5, 192, 3, 1),
    (0, 192, 3, 1),
    (0, 192, 3, 2),
    (0.5, 192, 3, 1),
    (0, 192, 1, 1),
    (0, 10, 1, 1),
)

Array = NDArray[np.float32]


def write_inputs(path: Path, batch_size: int = BATCH_SIZE, has_dropout: bool = True) -> float:
    """Returns the loss of these weights on this batch, with dropout off."""
    random = np.random.default_rng(0)
    x = random.standard_normal((batch_size, 32, 32, 3), np.float32)
    y = random.integers(0, 10, batch_size, np.int32)
    dropouts, _, _, strides = np.transpose(_LAYERS)
    arrays = {"x": x, "y": y, "dropouts": dropouts * has_dropout, "strides": strides}
    for number, (_, filters, size, stride) in enumerate(_LAYERS):
        # He's scale keeps the logits far from zero, so a wrong layer shows in the loss.
        shape = (size, size, x.shape[-1], filters)
        kernel = random.normal(0, (2 / np.prod(shape[:3])) ** 0.5, shape).astype(np.float32)
        bias = random.normal(0, 0.05, filters).astype(np.float32)
        arrays |= {f"kernel{number}": kernel, f"bias{number}": bias}
        x = np.maximum(_convolved(x, kernel, stride) + bias, 0)
    np.savez(path, allow_pickle=False, **arrays)
    logits = x.mean((1, 2), dtype=np.float64)
    return float(np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(batch_size), y]))


def _convolved(x: Array, kernel: Array, stride: int) -> Array:
    """With Keras's `same` padding, whose odd row and column go at the far edge."""
    size, width = len(kernel), x.shape[1]
    padding = ((size - stride) // 2, (size - stride + 1) // 2)
    x = np.pad(x, ((0, 0), padding, padding, (0, 0)))
    result = np.zeros((len(x), width // stride, width // stride, kernel.shape[-1]), np.float32)
    for i, j in np.ndindex(size, size):
        window = x[:, i : i + width : stride, j : j + width : stride]
        result += np.tensordot(window, kernel[i, j], 1)
    return result
