import re
import socket

import numpy as np
from support.commands import REPOSITORY, routes

MNIST = str(REPOSITORY / "examples/mnist.py")


def test_without_a_network_the_demo_learns_digits_that_it_calls_synthetic(folder):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        done = folder.trained("--strict", MNIST, "--epochs", "1", https_proxy=proxy, no_proxy="")
    assert float(re.search(r"synthetic test digits: (\S+)%", done.stdout)[1]) > 90
    assert routes(done.fits) == [("cpu", [])]


def test_the_demo_reads_a_folder_of_data(folder):
    images, labels = np.zeros((128, 28, 28), "uint8"), np.zeros(128, "uint8")
    np.savez(
        folder.path / "mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels
    )
    assert "128 MNIST test digits: 100.00%" in folder.trained(MNIST, DATA=".").stdout
