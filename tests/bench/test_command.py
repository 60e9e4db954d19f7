"""`hasten bench` on real fits, with only the rows that each test needs, and on bad input."""

import importlib.util
import json
import runpy
import signal
from pathlib import Path

import pytest
from support.commands import NO_TENSORFLOW

from hasten.bench import benchmark, suite
from hasten.commands.main import main

MODEL = """
import atexit, time
import keras
import numpy as np
from keras import layers

x = np.random.rand(64, 16, 16, 8).astype("float32")
y = (x.mean((1, 2, 3)) > 0).astype("int32")
stack = [layers.Conv2D(64, 5, name="heavy"), layers.GlobalAveragePooling2D(), layers.Dense(2)]
model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"])
save = lambda *_: open("model.keras", "w").close()
atexit.register(save)
"""
CAREFUL = """
callbacks = [keras.callbacks.ModelCheckpoint("model.keras"), keras.callbacks.CSVLogger("log.csv")]
callbacks.append(keras.callbacks.LambdaCallback(on_train_begin=save))
try:
    model.fit(x, y, 16, 100_000, validation_split=0.25, callbacks=callbacks, shuffle=False)
finally:
    save()
"""
SLOW_DATA = """
def batches():
    while True:
        time.sleep(0.05)
        yield x[:4], y[:4]

model.fit(batches(), steps_per_epoch=400, epochs=3)
"""


@pytest.fixture
def bench(folder, monkeypatch, capfd):
    """Returns the exit code, with what was printed and the rows."""
    monkeypatch.chdir(folder.path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(benchmark, "MOST_S", 0.5)
    every_way = benchmark.ways_to_run

    def run(*words, only=("hasten",)):
        def ways(*arguments):
            return [way for way in every_way(*arguments) if way.row.name in only]

        monkeypatch.setattr(benchmark, "ways_to_run", ways)
        status, out = main(["bench", *words]), capfd.readouterr().out
        file = folder.path / "out/results.json"
        return status, out, json.loads(file.read_text())["rows"] if file.exists() else None

    return run


def test_rows_are_timed_and_agree_and_no_file_of_the_users_is_touched(folder, bench):
    folder.write("train.py", NO_TENSORFLOW, MODEL, CAREFUL)
    for name in ("model.keras", "log.csv"):
        folder.write(name, "precious")
    words = ["train.py", "--out", "out", "--budget", "10m", "--price", "cpu=3.6"]
    status, out, rows = bench(*words, only=("hasten", "stock JAX", "hasten, 2 workers"))
    ours, stock, pair = rows

    assert status == 0
    assert [Path(name).read_text() for name in ("model.keras", "log.csv")] == ["precious"] * 2
    assert [(r["engine"], r["losses"]) for r in (ours, stock)] == [
        ("cpu", "same"),
        ("xla", "reference"),
    ]
    for row in (ours, pair):
        assert row["first_losses"] == pytest.approx(stock["first_losses"], rel=1e-3)
    assert pair["speedup"] == pytest.approx(ours["step_ms"] / pair["step_ms"])
    assert ours["fit_s"] > 300_000 * ours["step_ms"] / 1000 * 0.5
    assert ours["cost"] == pytest.approx(ours["fit_s"] / 1000)
    assert ours["samples_per_s"] == pytest.approx(16_000 / ours["step_ms"])
    assert 50e6 < ours["peak_bytes"] < 4e9
    assert len(ours["layers_ms"]) == 3
    assert "left out: ModelCheckpoint, CSVLogger, LambdaCallback" in out
    assert out.splitlines()[-1] in [row["command"] for row in rows]


def test_a_slow_generator_is_the_limit_and_sets_the_projection(folder, bench):
    folder.write("train.py", NO_TENSORFLOW, MODEL, SLOW_DATA)
    _, out, (row,) = bench("--out", "out", "--budget", "600", "train.py")
    assert "the input pipeline is the limit" in out
    assert 50 <= row["input_ms"] < row["step_ms"]
    assert row["fit_s"] == pytest.approx(row["compile_s"] + 1.2 * row["step_ms"], rel=0.05)
    assert row["samples_per_s"] == pytest.approx(4000 / row["step_ms"])


@pytest.mark.parametrize("backend", ["TensorFlow", "PyTorch"])
def test_other_back_ends_train_to_a_target(folder, bench, backend):
    if importlib.util.find_spec(package := backend.lower().removeprefix("py")) is None:
        pytest.skip(f"{backend} is not installed")
    folder.write("train.py", NO_TENSORFLOW * (package == "torch"), MODEL, CAREFUL)
    words = ["train.py", "--out", "out", "--budget", "600", "--target", "val_loss=0.05"]
    _, _, (row,) = bench(*words, only=(f"stock {backend}",))
    assert (row["engine"], row["is_reached"]) == (package, True)
    assert row["best"] <= 0.05 < row["first_losses"][0]
    assert 0 < row["input_ms"] < row["step_ms"]
    assert row["compile_s"] < row["target_s"] < row["fit_s"]
    assert "heavy" in row["layers_ms"]


def test_a_fit_that_fails_says_why_and_the_script_cannot_answer(folder, bench):
    folder.write("train.py", NO_TENSORFLOW, MODEL, "y = y[1:]", CAREFUL)
    status, _, (row,) = bench("train.py", "--out", "out", "--budget", "600")
    assert status == 1
    assert row["error"].startswith("failed: ValueError: Data cardinality")
    assert not Path("model.keras").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name a script"),
        ("absent.py", "Cannot run 'absent.py'"),
        ("train.py --budget 0", "--budget is '0'"),
        ("train.py --budget nan", "--budget is 'nan'"),
        ("train.py --target 0.99", "--target is '0.99'"),
        ("train.py --price cpu=-1", "--price is 'cpu=-1'"),
        ("train.py --price H100=2", "--price names 'H100', but the devices are cpu"),
        ("train.py --out train.py", "it is a file"),
        ("--suite lenet", "--suite has no 'lenet'"),
        ("--suite --target loss=1", "random data"),
        ("--suite --frameworks caffe", "--frameworks has no 'caffe'"),
        ("--merge", "Name the files"),
        ("--merge train.py", "Cannot read train.py: it is not JSON"),
        ("--merge a.json --suite", "takes no --suite"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_runs(folder, bench, capfd, words, message):
    folder.write("train.py", "open('ran', 'w')")
    assert main(["bench", *words.split()]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert not Path("ran").exists()


def test_the_models_of_the_suite_have_the_sizes_of_the_articles():
    import keras

    models = runpy.run_path(str(suite.SCRIPT))
    stacks = {name: models[name]()[0] for name in suite.MODELS}
    with keras.StatelessScope(initialize_variables=False):
        sizes = {name: keras.Sequential(stack).count_params() for name, stack in stacks.items()}
    keras.utils.clear_session()  # Or a later test would make those weights after all.
    assert sizes == {
        "mnist_small": 320 + (26 * 26 * 32 + 1) * 128 + 1290,
        "mnist_cnn": 1_199_882,
        "cifar_cnn": 1_250_858,
        "all_cnn": 1_369_738,
        "char_lstm": 65 * 128 + 4 * 256 * (385 + 513) + 257 * 65,
    }
