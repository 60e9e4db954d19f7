"""Digits for the example: MNIST if it can be had, and otherwise some that are drawn here.

MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges, from NIST's collections.
"""

import socket
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np

Split = tuple[np.ndarray, np.ndarray]

# One pen stroke for each digit, through the points of a grid of three columns by five rows:
#   a b c
#   d e f
#   g h i
#   j k l
#   m n o
STROKES = "bdjnlfb dbn dbfmo abfhlnm lgbn caghlnm cdjnlhj acn hdbfhjnlh fhdbfln".split()  # noqa: SIM905


def load_digits(folder: str | None, synthetic: bool) -> tuple[str, Split, Split]:
    """What the digits are, then a training set and a test set."""
    splits = None if synthetic else read_mnist(Path(folder)) if folder else download_mnist()
    name = "MNIST" if splits else "synthetic"
    train, test = splits or (draw(12_800, seed=0), draw(2_000, seed=1))
    return name, scaled(*train), scaled(*test)


def scaled(images: np.ndarray, labels: np.ndarray) -> Split:
    return images[..., None].astype("float32") / 255, labels


def read_mnist(folder: Path) -> tuple[Split, Split]:
    path = folder.expanduser() / "mnist.npz"
    try:
        with np.load(path) as data:
            return (data["x_train"], data["y_train"]), (data["x_test"], data["y_test"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        sys.exit(f"Cannot read MNIST from {path} ({error}). Name a folder with mnist.npz, or none.")


def download_mnist() -> tuple[Split, Split] | None:
    socket.setdefaulttimeout(20)
    try:
        return keras.datasets.mnist.load_data()
    except Exception:  # Keras raises a bare Exception when a download fails.
        print("MNIST could not be downloaded, so the digits are drawn here.")
        return None


def draw(count: int, seed: int) -> Split:
    """Strokes with a shaky hand, slanted, scaled and moved at random."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 10, count)
    images = np.empty((count, 28, 28), "uint8")
    pixels = np.arange(28)[:, None]
    for image, label in zip(images, labels, strict=True):
        corners = np.array([divmod(ord(point) - ord("a"), 3) for point in STROKES[label]])
        corners = (corners - (2, 1)) * (4.5, 5.5) + random.normal(0, 1.1, corners.shape)
        corners = corners @ (np.eye(2) + random.normal(0, 0.13, (2, 2))) + random.normal(13.5, 1, 2)
        along = np.linspace(0, len(corners) - 1, 100)
        rows, columns = (np.interp(along, range(len(corners)), axis) for axis in corners.T)
        nib = random.uniform(1, 2.5)
        ink = np.exp(-((pixels - rows) ** 2) / nib) @ np.exp(-((pixels - columns) ** 2) / nib).T
        image[:] = 255 * np.tanh(ink / 2)
    return images, labels
