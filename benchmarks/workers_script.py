"""What benchmarks/workers.py runs under hasten. It prints one line of JSON.

workers_script.py speed MODEL DIVISOR...    Seconds for a step, on the batch over each divisor.
workers_script.py losses EPOCHS             Of a model with batch norm and dropout.
"""

import hashlib
import json
import runpy
import sys
import time
from pathlib import Path

import keras
import numpy as np
from keras import layers

import hasten

MODELS = runpy.run_path(Path(hasten.__file__).with_name("bench") / "scripts/models.py")
STEPS = 6


def compiled(stack, optimizer):
    model = keras.Sequential(stack)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def data(model, rows):
    return np.random.rand(rows, *model.input_shape[1:]).astype("f"), np.random.randint(0, 10, rows)


def speed(name, *divisors):
    stack, optimizer, batch_size, _ = MODELS[name]()
    model, seconds, marks = compiled(stack, optimizer), [], []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.time()))
    for rows in (-(-batch_size // int(divisor)) for divisor in divisors):
        marks.clear()
        model.fit(*data(model, STEPS * rows), rows, epochs=4, verbose=0, callbacks=[clock])
        seconds.append(min(np.diff(marks)) / STEPS)
    size = sum(each.numpy().nbytes for each in model.trainable_weights)
    return {"seconds": seconds, "gradient_bytes": size}


def losses(epochs):
    stack = [keras.Input((32, 32, 3))]
    for filters in (16, 32):
        stack += [layers.Conv2D(filters, 3, use_bias=False), layers.BatchNormalization()]
        stack += [layers.ReLU(), layers.MaxPooling2D(), layers.Dropout(0.25)]
    model, seen = compiled([*stack, layers.Flatten(), layers.Dense(10)], "adam"), []

    def record(_, logs):
        Path("training").touch()
        seen.append(logs["loss"])

    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=record)
    model.fit(*data(model, 1250), 64, int(epochs), verbose=0, callbacks=[watcher])
    digest = hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights()))
    return {"losses": seen, "weights": digest.hexdigest()}


keras.utils.set_random_seed(0)
print(json.dumps({"speed": speed, "losses": losses}[sys.argv[1]](*sys.argv[2:])))
