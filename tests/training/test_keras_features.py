"""What scripts do with Keras, done with and without hasten."""

import copy
import pickle
import threading

import jax
import keras
import numpy as np
import pytest
from keras import callbacks, layers, ops
from support.tolerances import assert_within
from support.training import assert_trains_alike, hastened, small_data, small_model

X, Y = small_data()


def outcome(model, history):
    return model.get_weights(), history.history


def test_arrays_with_a_short_last_batch_and_validation():
    def script():
        model = small_model()
        history = model.fit(X, Y, batch_size=6, epochs=2, validation_split=0.25, verbose=0)
        return outcome(model, history), model.evaluate(X, Y, 7, 0), model.predict(X, 7, 0)

    records = assert_trains_alike(script)
    assert [(each.activity, each.steps) for each in records] == [
        ("fit", 6),
        ("evaluate", 5),
        ("predict", 3),
    ]


def test_single_batches():
    def script():
        model = small_model()
        logs = [model.train_on_batch(X, Y) for _ in range(3)]
        return logs, model.test_on_batch(X, Y), model.predict_on_batch(X)

    assert [record.steps for record in assert_trains_alike(script)] == [3, 1, 1]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, number):
        return X[8 * number :][:8], Y[8 * number :][:8]


def tf_data():
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices((X, Y)).batch(8)


def torch_loader():
    torch = pytest.importorskip("torch")
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    return torch.utils.data.DataLoader(tensors, batch_size=8)


SOURCES = {
    "PyDataset": Batches,
    "threaded PyDataset": lambda: Batches(workers=2),
    "generator": lambda: (Batches()[number] for number in range(3)),
    "tf.data": tf_data,
    "torch": torch_loader,
}


@pytest.mark.parametrize("source", SOURCES)
def test_source_of_batches(source):
    def script():
        model = small_model()
        return outcome(model, model.fit(SOURCES[source](), shuffle=False, verbose=0))

    assert assert_trains_alike(script)[0].steps == 3


@pytest.mark.parametrize(
    "weights", [{"sample_weight": np.arange(20) / 9}, {"class_weight": {0: 3, 1: 0.5, 2: 1}}]
)
def test_weighted_samples(weights):
    def script():
        model = small_model(weighted_metrics=["accuracy"])
        return outcome(model, model.fit(X, Y, 10, verbose=0, **weights))

    assert_trains_alike(script)


def test_several_inputs_and_outputs_with_a_shared_and_a_frozen_layer():
    def script():
        inputs = {name: keras.Input((6, 6, 2), name=name) for name in "ab"}
        shared, frozen = layers.Conv2D(4, 3, activation="tanh"), layers.Dense(7, trainable=False)
        joined = frozen(layers.Flatten()(shared(inputs["a"]) - shared(inputs["b"])))
        model = keras.Model(inputs, [layers.Dense(1, "sigmoid")(joined), layers.Dense(1)(joined)])
        metrics = [[keras.metrics.Precision(), keras.metrics.AUC()], ["mae"]]
        model.compile("sgd", ["binary_crossentropy", "mse"], [1, 0.3], metrics)
        before = frozen.get_weights()
        history = model.fit({"a": X, "b": X[::-1]}, [Y % 2, Y], 10, verbose=0)
        np.testing.assert_array_equal(frozen.get_weights()[0], before[0])
        return outcome(model, history)

    assert_trains_alike(script)


class Sampling(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seed = keras.random.SeedGenerator(7)

    def call(self, mean):
        self.add_loss(ops.mean(ops.square(mean)))
        return mean + keras.random.normal(ops.shape(mean), seed=self.seed)


def test_custom_layer_loss_and_regularizer():
    def script():
        stack = [
            layers.Flatten(),
            layers.Dense(4, kernel_regularizer="l2"),
            Sampling(),
            layers.Dense(1),
        ]
        model = keras.Sequential(stack)
        model.compile("sgd", lambda true, found: ops.log1p(ops.abs(found[:, 0] - true)))
        return outcome(model, model.fit(X, Y, 10, verbose=0))

    assert_trains_alike(script)


def test_image_augmentation_is_compiled_too():
    def script():
        stack = [layers.RandomRotation(0.2), layers.RandomZoom(0.2), layers.RandomShear(0.1, 0.1)]
        stack += [layers.RandomTranslation(0.1, 0.1), layers.Flatten()]
        model = keras.Sequential([keras.Input((6, 6, 2)), *stack, layers.Dense(1)])
        model.compile("sgd", "mse")
        return outcome(model, model.fit(X, Y, 10, verbose=0))

    assert_trains_alike(script)


class SignDescent(keras.Sequential):
    def train_step(self, state, data):
        weights, others, *rest = state

        def loss(weights):
            return (self.stateless_call(weights, others, data[0])[0] ** 2).mean()

        value, gradients = jax.value_and_grad(loss)(weights)
        weights = [w - 0.01 * jax.numpy.tanh(g) for w, g in zip(weights, gradients, strict=True)]
        return {"size": value}, (weights, others, *rest)


def test_custom_train_step():
    def script():
        model = SignDescent([keras.Input((6, 6, 2)), layers.Conv2D(3, 3)])
        model.compile("sgd")
        return outcome(model, model.fit(X, Y, 10, epochs=2, verbose=0))

    assert_trains_alike(script)


def test_callbacks_see_and_change_the_model(tmp_path):
    def script():
        model, seen, kept = small_model(), [], []

        class Meddler(callbacks.Callback):
            def on_train_batch_end(self, batch, logs):
                seen.append(dict(logs))
                kept.append(self.model.get_weights())
                self.model.set_weights([0.9 * each for each in kept[-1]])

        chosen = [
            Meddler(),
            callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
            callbacks.EarlyStopping("loss", min_delta=9, patience=2, restore_best_weights=True),
            callbacks.ModelCheckpoint(tmp_path / "best.keras", "loss", save_best_only=True),
            callbacks.BackupAndRestore(tmp_path / "backup"),
            callbacks.CSVLogger(tmp_path / "log.csv"),
            callbacks.TerminateOnNaN(),
        ]
        return outcome(model, model.fit(X, Y, 10, epochs=9, callbacks=chosen)), seen, kept

    assert assert_trains_alike(script)[0].steps == 6


def test_steps_per_execution_set_by_the_script():
    def script():
        model = small_model(steps_per_execution=3)
        return outcome(model, model.fit(X, Y, 4, verbose=0)), model.predict(X, 4, 0)

    assert [record.steps for record in assert_trains_alike(script)] == [5, 5]


def test_saved_models_open_in_stock_keras_and_go_on_training(tmp_path):
    with hastened():
        model = small_model("adam")
        model.fit(X, Y, 10, verbose=0)
        model.save(tmp_path / "model.keras")
        predictions = model.predict(X, verbose=0)
        pickled, copied = pickle.dumps(model), copy.deepcopy(model)
    for loaded in (
        keras.saving.load_model(tmp_path / "model.keras"),
        pickle.loads(pickled),
        copied,
    ):
        assert_within("gradient", predictions, loaded.predict(X, verbose=0))
        loaded.fit(X, Y, 10, verbose=0)
        assert int(loaded.optimizer.iterations) == 4


def test_each_fit_has_a_record_of_its_own():
    with hastened() as records:
        model = small_model()
        model.fit(X, Y, 10, verbose=0)
        model.fit(X, Y, 10, epochs=3, verbose=0)
    first, second = records()
    assert (first.steps, second.steps) == (2, 6)
    assert first.compile_s > second.compile_s == 0
    assert second.step_ms > 0


def test_models_train_on_several_threads_at_once():
    def train(model):
        model.fit(X, Y, 5, epochs=10, shuffle=False, verbose=0)

    with hastened():
        models = []
        for _ in range(4):
            keras.utils.set_random_seed(0)
            models.append(small_model())
        train(models[0])
        threads = [threading.Thread(target=train, args=(model,)) for model in models[1:]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for model in models[1:]:
        np.testing.assert_array_equal(model.get_weights()[0], models[0].get_weights()[0])
