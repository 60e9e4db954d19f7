"""Trains a small convolutional network on handwritten digits. It is plain Keras.

hasten run examples/mnist.py --data FOLDER
"""

import argparse
import os

import keras
from digits import load_digits
from keras import layers

parser = argparse.ArgumentParser(description="Train a small convolutional network on digits.")
parser.add_argument("--data", default=os.environ.get("DATA"), help="a folder with mnist.npz")
parser.add_argument("--synthetic", action="store_true", help="draw digits, and download nothing")
parser.add_argument("--epochs", type=int, default=12)
args = parser.parse_args()

name, (x_train, y_train), (x_test, y_test) = load_digits(args.data, args.synthetic)
print(f"Training on {len(x_train):,} {name} digits.")

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.5),
        layers.Dense(10),
    ]
)
model.compile(
    optimizer=keras.optimizers.Adadelta(learning_rate=1.0),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
# At a constant rate, the last epoch's accuracy wanders by a tenth of a point from run to run.
slowing = keras.callbacks.LearningRateScheduler(lambda epoch: min(1.0, 2 - 2 * epoch / args.epochs))
model.fit(x_train, y_train, batch_size=128, epochs=args.epochs, callbacks=[slowing])
_, accuracy = model.evaluate(x_test, y_test, batch_size=128, verbose=0)
print(f"Accuracy on {len(x_test):,} {name} test digits: {accuracy:.2%}")
