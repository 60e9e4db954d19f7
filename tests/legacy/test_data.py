import numpy as np
import pytest

from hasten import HastenError
from hasten.legacy import datasets, tfds

IMAGES = np.random.default_rng(0).integers(0, 255, (50, 4, 4), "uint8")
ARRAYS = {
    "x_train": IMAGES[:40],
    "y_train": np.arange(40) % 5,
    "x_test": IMAGES[40:],
    "y_test": np.zeros(10, "uint8"),
}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "folder", tmp_path)
    np.savez(tmp_path / "mnist.npz", **ARRAYS)
    return tmp_path / "mnist.npz"


SPLITS = {
    "test": slice(40, 50),
    "train[:80%]": slice(32),
    "train[-10%:]": slice(36, 40),
    "train[5:7]": slice(5, 7),
    "train[30:] + test[:50%]": slice(30, 45),
    "all": slice(50),
}


@pytest.mark.parametrize("split", SPLITS)
def test_split(split):
    pytest.importorskip("tensorflow")
    (dataset,), about = tfds.load("mnist:3.*.*", split=[split], with_info=True)
    images = np.stack([each["image"] for each in tfds.as_numpy(dataset)])
    np.testing.assert_array_equal(images, IMAGES[SPLITS[split], ..., None])
    assert about.splits[split].num_examples == len(images)
    assert (about.features["image"].shape, about.features["label"].num_classes) == ((4, 4, 1), 5)


def test_supervised_batches_and_an_unknown_split():
    pytest.importorskip("tensorflow")
    whole = tfds.as_numpy(tfds.load("mnist", as_supervised=True, batch_size=-1))
    np.testing.assert_array_equal(whole["train"][1], ARRAYS["y_train"])
    with pytest.raises(HastenError, match=r"no split 'validation'.*train or test"):
        tfds.load("mnist", split=tfds.Split.VALIDATION)


DAMAGE = {
    "not an .npz": lambda path: path.write_bytes(path.read_bytes()[:99]),
    "y_test is not a file": lambda path: np.savez(path, **dict(list(ARRAYS.items())[:3])),
    "number of labels": lambda path: np.savez(path, **ARRAYS | {"y_test": np.zeros(3)}),
    "allow_pickle": lambda path: np.savez(path, **ARRAYS | {"y_test": np.array([{}] * 10)}),
    "holds no .npz file": lambda path: path.unlink(),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_bad_file_is_named(words, data):
    DAMAGE[words](data)
    with pytest.raises(HastenError, match=rf"mnist\.npz.*{words}"):
        datasets.read("mnist")


def test_keras_datasets_come_from_the_folder(folder):
    np.savez(folder.path / "boston_housing.npz", x=np.ones((10, 2)), y=np.ones(10))
    folder.write(
        "train.py",
        """
        from keras.datasets import boston_housing, cifar10, mnist
        print(mnist.load_data()[1][0].sum(), len(boston_housing.load_data(test_split=0.3)[1][0]))
        cifar10.load_data()
        """,
    )
    done = folder.hasten("--data-dir", ".", "train.py", **folder.without_tensorflow())
    assert done.stdout == f"{IMAGES[40:].sum()} 3\n"
    assert done.stderr.startswith("hasten: train.py:4 needs cifar10.npz")
