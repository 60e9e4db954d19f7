"""The model in Keras, in words that Keras 2.2 and Keras 3 both know."""

import job

# isort: split
import keras
import numpy as np
from keras import layers

# Each epoch is this many times the one batch. The stopwatch ends the process long before the last.
_STEPS, _EPOCHS = 20, 10**6


def compiled():
    x, _ = job.batch(channels_first=False)
    inputs = outputs = layers.Input(x.shape[1:])
    weights = []
    for rate, stride, kernel, bias in job.layers(channels_first=False):
        outputs = layers.Dropout(rate)(outputs) if rate else outputs
        size, _, _, filters = kernel.shape
        options = {"strides": stride, "padding": "same", "activation": "relu"}
        outputs = layers.Conv2D(filters, size, **options)(outputs)
        weights += [kernel, bias]
    outputs = layers.Activation("softmax")(layers.GlobalAveragePooling2D()(outputs))
    model = keras.Model(inputs, outputs)
    model.set_weights(weights)
    model.compile(keras.optimizers.Adam(job.RATE, epsilon=job.EPSILON), "categorical_crossentropy")
    return model


def fit(model, versions):
    x, y = job.batch(channels_first=False)
    y = np.eye(10, dtype="float32")[y]
    first_loss = model.evaluate(x, y, job.BATCH, verbose=0)
    x, y = np.concatenate([x] * _STEPS), np.concatenate([y] * _STEPS)
    watch = job.Stopwatch(first_loss, versions)
    model.fit(x, y, job.BATCH, _EPOCHS, verbose=0, callbacks=[Clock(watch)], shuffle=False)


class Clock(keras.callbacks.Callback):
    def __init__(self, watch):
        super().__init__()
        self.watch, self.last = watch, 0

    def on_batch_end(self, index, logs=None):
        """Keras 3 gives the mean of the epoch so far, and Keras 2.2 the step's own loss."""
        loss, is_mean = float(logs["loss"]), not keras.__version__.startswith("2.")
        self.watch.step_ends(loss + is_mean * index * (loss - self.last))
        self.last = loss
