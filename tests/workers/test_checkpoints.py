"""A run that is cut off and resumed ends as an unbroken run of stock Keras, or of ours, does."""

import collections
import contextlib
import itertools
import shutil
import signal
from pathlib import Path

import jax.numpy as jnp
import keras
import numpy as np
import pytest
from keras import callbacks
from support.commands import HASTEN, finished
from support.tolerances import assert_within
from support.training import hastened, small_data, small_model
from support.workers import SMALL, wait_until

from hasten.base.checkpoint_folder import CheckpointFolder
from hasten.base.errors import HastenError
from hasten.base.seat import Pulse
from hasten.training.checkpoints import archive
from hasten.training.checkpoints.keeper import Keeper
from hasten.training.checkpoints.resuming import keep_checkpoints
from hasten.training.hook import trainer_of

X, Y = small_data(20)


class Cut(BaseException):
    pass


class Cutter(callbacks.Callback):
    def __init__(self, steps):
        self._steps = steps  # An iterator is no plain data, so it is not saved.

    def on_train_batch_end(self, batch, logs):
        if next(self._steps) == 0:
            raise Cut


def run(script, folder=None, cut_after=-1):
    """What the script returns, or None if it was cut off. Then what hasten said."""
    said = []
    with hastened(), contextlib.suppress(Cut):
        if folder:
            folder.mkdir(exist_ok=True)
            keeper = Keeper(CheckpointFolder(folder), 0, Pulse(), said.extend)
            keep_checkpoints(trainer_of(keras), keeper)
        keras.utils.set_random_seed(0)
        return script(Cutter(itertools.count(cut_after - 1, -1))), " ".join(said)
    return None, " ".join(said)


def assert_resumes_exactly(script, folder, cuts):
    expected, _ = run(script)
    for cut in cuts:
        assert run(script, folder, cut)[0] is None
    actual, said = run(script, folder)
    for ours, unbroken in zip(*map(keras.tree.flatten, (actual, expected)), strict=True):
        np.testing.assert_array_equal(ours, unbroken)
    return said


def test_two_fits_with_stateful_callbacks_resume_from_any_step(tmp_path):
    def script(cutter):
        model, seen, log = small_model("adam"), [], tmp_path / "log.csv"
        watching = [
            callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
            callbacks.EarlyStopping("val_loss", 9, patience=2, restore_best_weights=True),
            callbacks.LambdaCallback(on_epoch_end=lambda *_: np.random.rand()),
            callbacks.CSVLogger(log),
        ]
        options = {"validation_data": (X[:5], Y[:5]), "verbose": 0}
        first = model.fit(X, Y, 5, epochs=6, callbacks=[*watching, cutter], **options)
        seen += [first.history, model.get_weights()]
        second = model.fit(X, Y, 5, 5, 0, [cutter], initial_epoch=2, steps_per_epoch=1)
        return seen, second.history, model.get_weights(), log.read_text(), np.random.rand()

    said = assert_resumes_exactly(script, tmp_path / "kept", [2, 4, 4, 8])
    assert "fit 1 had ended" in said
    assert "resuming fit 2 at epoch 5, step 1" in said
    assert "not be exact" not in said


def test_a_generator_is_read_again_and_said_to_be_uncertain(tmp_path):
    def script(cutter):
        batches = ((X[rows], Y[rows]) for rows in np.random.randint(0, 20, (99, 5)))
        model = small_model("adam")
        model.fit(batches, epochs=3, steps_per_epoch=3, callbacks=[cutter], verbose=0)
        return model.get_weights()

    assert "may not be exact" in assert_resumes_exactly(script, tmp_path, [8])


def fitting(epochs=2, make=lambda: small_model("adam"), rows=5):
    def script(cutter):
        model = make()
        history = model.fit(X, Y, rows, epochs, callbacks=[cutter], verbose=0).history
        return history, model.get_weights()

    return script


def test_a_cut_file_gives_way_and_more_epochs_go_on(tmp_path):
    run(fitting(1), tmp_path)
    newest = CheckpointFolder(tmp_path).files_of(1)[0]
    newest.write_bytes(newest.read_bytes()[:-200])
    _, said = run(fitting(1), tmp_path)
    assert "cut short" in said
    assert "at epoch 1, step 4" in said
    assert "at epoch 2, step 1" in assert_resumes_exactly(fitting(2), tmp_path, [])


def other_activation():
    model = small_model("adam")
    model.layers[0].activation = keras.activations.relu
    return model


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (fitting(make=other_activation), "layer 2 has activation tanh, not relu"),
        (fitting(make=small_model), "optimizer is Adam, not SGD"),
        (fitting(rows=4), "epochs have 4 steps, not 5"),
    ],
)
def test_the_checkpoint_of_another_model_is_refused_and_kept(tmp_path, script, why):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    with pytest.raises(HastenError, match=why):
        run(script, tmp_path)
    assert len(list(tmp_path.glob("*.npz"))) == 1


SAMPLE = Path(__file__).parents[1] / "samples/checkpoints-1"


def test_version_1_resumes_to_what_stock_keras_reaches(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    keras.utils.set_random_seed(0)
    expected = fitting()(callbacks.Callback())
    assert CheckpointFolder(tmp_path).claim(1) == 20261225
    actual, said = run(fitting(), tmp_path)
    assert "at epoch 2, step 2" in said
    for ours, stock in zip(*map(keras.tree.flatten, (actual, expected)), strict=True):
        assert_within("training", ours, stock)


def test_a_file_holds_plain_data_and_no_damage_goes_unseen(tmp_path):
    path, random = tmp_path / "file.npz", np.random.default_rng(0)
    content = {"a": [None, 1, -np.inf, "x", (np.float32(2), {3: {4}}), collections.deque([5], 2)]}
    content["b"] = np.asarray(jnp.arange(3, dtype="bfloat16"))
    archive.write(path, content)
    whole = path.read_bytes()
    assert repr(archive.read(path)) == repr(content)
    for place in random.integers(0, len(whole), 100):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with contextlib.suppress(archive.Damaged):  # A date in the index may change harmlessly.
            assert repr(archive.read(path)) == repr(content)
        path.write_bytes(whole[:place])
        with pytest.raises(archive.Damaged):
            archive.read(path)


def test_sigterm_saves_and_another_number_of_workers_resumes(folder):
    folder.write(
        "train.py",
        SMALL,
        """
        def pause(epoch, _):
            if epoch == 1 and not Path("paused").exists():
                Path("paused").touch()
                while not Path("signalled").exists():
                    time.sleep(0.05)
                time.sleep(1)
        weights, bias = (each.astype(float) for each in model.get_weights())
        model.fit(x, y, 12, 3, 0, [keras.callbacks.LambdaCallback(on_epoch_begin=pause)])
        for _ in range(3):
            slope = 0.01 * 2 * (x @ weights + bias - y[:, None]) / 12
            weights, bias = weights - x.T @ slope, bias - slope.sum()
        np.testing.assert_allclose(model.get_weights()[0], weights, rtol=1e-4)
        """,
    )
    launcher = folder.start(HASTEN, "run", "--checkpoint", "kept", "train.py")
    wait_until((folder.path / "paused").exists)
    launcher.send_signal(signal.SIGTERM)
    (folder.path / "signalled").touch()
    stopped = finished(launcher)
    assert (stopped.returncode, "on SIGTERM" in stopped.stderr) == (143, True)

    done = folder.trained("--workers", "2", "--checkpoint", "kept", "train.py")
    assert (done.fits[0]["steps"], done.fits[0]["workers"]) == (2, 2)
