"""Prints the time of a training step, in Keras 2's terms, so that PlaidML and hasten both run it.

step_time.py mnist_cnn|cifar_cnn
"""

import json
import sys
import time

import keras
import numpy as np
from keras.layers import Conv2D, Dense, Dropout, Flatten, MaxPooling2D

STEPS = 5


def mnist_cnn():
    stack = [Conv2D(32, 3, activation="relu", input_shape=(28, 28, 1))]
    stack += [Conv2D(64, 3, activation="relu"), MaxPooling2D(), Dropout(0.25), Flatten()]
    return [*stack, Dense(128, activation="relu")], keras.optimizers.Adadelta(lr=1.0), 128


def cifar_cnn():
    stack = []
    for filters in (32, 64):
        shape = {} if stack else {"input_shape": (32, 32, 3)}
        stack += [Conv2D(filters, 3, padding="same", activation="relu", **shape)]
        stack += [Conv2D(filters, 3, activation="relu"), MaxPooling2D(), Dropout(0.25)]
    return [*stack, Flatten(), Dense(512, activation="relu")], keras.optimizers.RMSprop(), 200


np.random.seed(0)
stack, optimizer, batch_size = {"mnist_cnn": mnist_cnn, "cifar_cnn": cifar_cnn}[sys.argv[1]]()
model = keras.models.Sequential([*stack, Dropout(0.5), Dense(10, activation="softmax")])
model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
x = np.random.rand(batch_size, *model.input_shape[1:]).astype("float32")
y = np.eye(10, dtype="float32")[np.random.randint(3, size=batch_size)]

times, losses = [], []
for _ in range(1 + STEPS):
    start = time.perf_counter()
    losses.append(float(model.train_on_batch(x, y)[0]))
    times.append(time.perf_counter() - start)
print(json.dumps({"first_s": times[0], "step_s": min(times[1:]), "losses": losses}))
