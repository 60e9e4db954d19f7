"""The five models of the articles, in plain Keras: `models.py NAME` trains one on random data.

The `fit` takes about as many steps as one pass over the model's real data set.
"""

import sys

import keras
import numpy as np
from keras import layers

# The data hold only this many batches, and are gone through several times.
BATCHES = 20


def conv(filters, size=3, **options):
    return layers.Conv2D(filters, size, activation="relu", **options)


def mnist_small():
    stack = [conv(32), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)]
    return [keras.Input((28, 28, 1)), *stack], "adam", 200, 60_000


def mnist_cnn():
    stack = [conv(32), conv(64), layers.MaxPooling2D(), layers.Dropout(0.25), layers.Flatten()]
    stack += [layers.Dense(128, "relu"), layers.Dropout(0.5), layers.Dense(10)]
    return [keras.Input((28, 28, 1)), *stack], keras.optimizers.Adadelta(1.0), 128, 60_000


def cifar_cnn():
    stack = []
    for filters in (32, 64):
        stack += [conv(filters, padding="same"), conv(filters)]
        stack += [layers.MaxPooling2D(), layers.Dropout(0.25)]
    stack += [layers.Flatten(), layers.Dense(512, "relu"), layers.Dropout(0.5), layers.Dense(10)]
    return [keras.Input((32, 32, 3)), *stack], "rmsprop", 200, 50_000


def all_cnn():
    """All-CNN-C (Springenberg et al., arXiv 1412.6806)."""
    stack = [layers.Dropout(0.2)]
    for filters in (96, 192):
        stack += [conv(filters, padding="same", strides=stride) for stride in (1, 1, 2)]
        stack += [layers.Dropout(0.5)]
    stack += [conv(192, padding="same"), conv(192, 1), conv(10, 1), layers.GlobalAveragePooling2D()]
    return [keras.Input((32, 32, 3)), *stack], "adam", 100, 50_000


def char_lstm():
    stack = [layers.Embedding(65, 128)]
    stack += [layers.LSTM(256, return_sequences=True) for _ in range(2)] + [layers.Dense(65)]
    return [keras.Input((100,), dtype="int32"), *stack], "adam", 64, 11_000


def train(name):
    keras.utils.set_random_seed(0)
    stack, optimizer, batch_size, samples = globals()[name]()
    model = keras.Sequential(stack)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    random, rows = np.random.default_rng(0), BATCHES * batch_size
    *positions, classes = model.output_shape[1:]
    # The lesser of two draws is uneven, so the loss can fall.
    y = random.integers(0, classes, (2, rows, *positions), "int32").min(0)
    shape = (rows, *model.input_shape[1:])
    is_text = stack[0].dtype == "int32"
    x = random.integers(0, classes, shape, "int32") if is_text else random.random(shape, "f")
    model.fit(x, y, batch_size, epochs=round(samples / rows))


if __name__ == "__main__":
    train(sys.argv[1])
