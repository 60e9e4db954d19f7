"""Trains from every kind of source, and leaves what it found in a file for each worker."""

import json
import os
import sys
from pathlib import Path

import keras
import numpy as np
from keras import callbacks, layers

RANK = int(os.environ.get("HASTEN_WORKER", "0/1").partition("/")[0])
keras.utils.set_random_seed(0)
# The last batch has 2 rows, which is too few for three workers.
x, y = np.random.rand(23, 6, 6, 2).astype("float32"), np.random.randint(0, 3, 23, "int32")
stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.3)]
model = keras.Sequential([keras.Input((6, 6, 2)), *stack, layers.Flatten(), layers.Dense(3)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.SGD(0.05), loss, metrics=["accuracy"])
losses = []
record = callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["loss"]))


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, number):
        return x[7 * number : 7 * number + 7], y[7 * number : 7 * number + 7]


def unlike_in_each_worker():
    for _ in range(3 + RANK):
        rows = np.random.default_rng(RANK).permutation(23)[:7]
        yield x[rows], y[rows]


class StopOnOneWorker(callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        self.model.stop_training = batch == 1 and RANK == 0


files = [callbacks.CSVLogger("log.csv", append=True), callbacks.ModelCheckpoint("best.keras")]
stop = callbacks.EarlyStopping("val_loss", min_delta=9, patience=4, restore_best_weights=True)
held_out = {"validation_data": (x[:7], y[:7]), "verbose": 2}
history = model.fit(x, y, 7, epochs=9, callbacks=[record, stop, *files], **held_out).history
model.fit(Batches(), epochs=2, callbacks=[record], verbose=0)
model.fit(unlike_in_each_worker(), callbacks=[record], verbose=0)
model.fit(x, y, 7, epochs=2, callbacks=[record, StopOnOneWorker()], verbose=0)
if "tf.data" in sys.argv:
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(23).batch(7)
    model.fit(dataset, epochs=2, callbacks=[record], verbose=0)
losses.append(model.train_on_batch(x[:7], y[:7])[0])

model.save_weights("last.weights.h5")
written = Path("last.weights.h5").stat().st_mtime_ns
model.load_weights("last.weights.h5")
if RANK == 0:
    model.save("alone.keras")
found = {
    "losses": losses,
    "history": [value for name in sorted(history) for value in history[name]],
    "evaluate": model.evaluate(x[:14], y[:14], 7, verbose=0),
    "predict": model.predict(x[:14], 7, verbose=0).ravel().tolist(),
    "weights": np.concatenate([each.ravel() for each in model.get_weights()]).tolist(),
    "steps": int(model.optimizer.iterations.numpy()),
}
Path(f"found{RANK}.json").write_text(json.dumps({"found": found, "written": written}))
