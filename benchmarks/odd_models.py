"""Models with odd sizes and a wide range of layers, on random data, for `profile_step.py`."""

from types import SimpleNamespace

import keras
import numpy as np
from keras import layers


def _workload(body, shape, batch_size, steps=4, optimizer="adam", vocabulary=0, loss=None):
    """`body` ends in logits, unless there is a `loss`: then targets lie between 0 and 1."""
    inputs = keras.Input(shape, dtype="int32" if vocabulary else "float32")
    outputs = body(inputs)
    model, random = keras.Model(inputs, outputs), np.random.default_rng(0)
    size, out = (batch_size * steps, *shape), (batch_size * steps, *outputs.shape[1:])
    x = random.integers(0, vocabulary, size, "int32") if vocabulary else random.random(size, "f")
    if loss:
        model.compile(optimizer, loss)
        return SimpleNamespace(model=model, x=x, y=random.random(out, "f"), batch_size=batch_size)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    y = random.integers(0, out[-1], (2, *out[:-1]), "int32").min(axis=0)
    return SimpleNamespace(model=model, x=x, y=y, batch_size=batch_size)


def _chain(*stack):
    def body(x):
        for layer in stack:
            x = layer(x)
        return x

    return body


def _conv(filters, size=3, activation="relu", **options):
    return layers.Conv2D(filters, size, padding="same", activation=activation, **options)


def lenet():
    body = _chain(
        *(_conv(6, 5, "tanh"), layers.AveragePooling2D(2)),
        *(layers.Conv2D(18, 5, activation="tanh"), layers.AveragePooling2D(2), layers.Flatten()),
        *(layers.Dense(120, "tanh"), layers.Dense(84, "tanh"), layers.Dense(26)),
    )
    return _workload(body, (30, 30, 1), 100, steps=20, optimizer="sgd")


def odd_vgg():
    stack = []
    for filters in (20, 44, 70):
        stack += [_conv(filters, activation=None), layers.BatchNormalization(), layers.LeakyReLU()]
        stack += [_conv(filters, activation="elu"), layers.MaxPooling2D(3, 2)]
    stack += [layers.Flatten(), layers.Dense(150, "relu"), layers.Dropout(0.3), layers.Dense(7)]
    return _workload(_chain(*stack), (45, 51, 3), 50, optimizer="nadam")


def inception():
    def module(x, n):
        pooled = layers.AveragePooling2D(3, 1, "same")(x)
        wide = _conv(n, (7, 1))(_conv(n, (1, 7))(_conv(n, 1)(x)))
        paths = [_conv(n, 1)(x), _conv(n, 5)(_conv(n // 2, 1)(x)), wide, _conv(n, 1)(pooled)]
        return layers.Concatenate()(paths)

    def body(x):
        x = layers.MaxPooling2D(3, 2, "same")(_conv(40, 7, strides=2)(x))
        x = module(layers.MaxPooling2D()(module(x, 24)), 36)
        return layers.Dense(17)(layers.GlobalMaxPooling2D()(x))

    return _workload(body, (75, 75, 3), 40)


def unet():
    def body(x):
        skips = []
        for filters in (12, 24):
            skips.append(_conv(filters)(_conv(filters)(x)))
            x = layers.MaxPooling2D()(skips[-1])
        x = layers.Conv2DTranspose(24, 2, 2)(_conv(48)(x))
        x = _conv(24)(layers.Concatenate()([x, skips[1]]))
        x = _conv(12)(layers.Concatenate()([layers.UpSampling2D()(x), skips[0]]))
        return layers.Conv2D(3, 1)(x)

    return _workload(body, (72, 88, 3), 12)


def autoencoder():
    body = _chain(
        *(_conv(24, 4, strides=2), _conv(48, 4, strides=2), layers.Flatten(), layers.Dense(20)),
        *(layers.Dense(9 * 9 * 48, "relu"), layers.Reshape((9, 9, 48))),
        *(layers.Conv2DTranspose(n, 3, 2, "same", activation="relu") for n in (48, 24)),
        layers.Conv2DTranspose(1, 3, 1, "same", activation="sigmoid"),
    )
    return _workload(body, (36, 36, 1), 72, loss="binary_crossentropy")


def mobile():
    def block(x, filters, size, stride):
        y = layers.Conv2D(4 * x.shape[-1], 1, use_bias=False)(x)
        y = layers.Activation("swish")(layers.BatchNormalization()(y))
        y = layers.DepthwiseConv2D(size, stride, "same", use_bias=False)(y)
        y = layers.Activation("hard_swish")(layers.BatchNormalization()(y))
        squeezed = layers.Dense(10, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = layers.Conv2D(filters, 1)(y * layers.Dense(y.shape[-1], "sigmoid")(squeezed))
        return y + x if y.shape == x.shape else y

    def body(x):
        x = _conv(18, strides=2)(x)
        for settings in ((18, 3, 1), (28, 5, 2), (28, 5, 1), (44, 3, 2)):
            x = block(x, *settings)
        return layers.Dense(12)(layers.GlobalAveragePooling2D()(x))

    return _workload(body, (58, 58, 3), 36, optimizer="rmsprop")


def grouped():
    def body(x):
        x = _conv(48, strides=2)(x)
        for rate in (1, 2):
            y = layers.GroupNormalization(6)(_conv(48, activation=None, groups=4)(x))
            x = x + _conv(48, dilation_rate=rate + 1)(layers.PReLU(shared_axes=[1, 2])(y))
        return layers.Dense(9)(layers.GlobalAveragePooling2D()(x))

    return _workload(body, (46, 46, 3), 30, optimizer=keras.optimizers.Adam(global_clipnorm=1))


def volumes():
    stack = []
    for filters in (12, 28):
        stack += [layers.Conv3D(filters, 3, padding="same", activation="relu"), layers.MaxPool3D()]
    body = _chain(*stack, layers.Flatten(), layers.Dense(5))
    return _workload(body, (18, 22, 22, 1), 10)


def wavenet():
    def body(x):
        x = layers.Conv1D(40, 1)(x)
        for rate in (1, 2, 4, 8):
            a, b = (layers.Conv1D(40, 3, padding="causal", dilation_rate=rate)(x) for _ in "ab")
            x = x + layers.Conv1D(40, 1)(keras.ops.tanh(a) * keras.ops.sigmoid(b))
        return layers.Dense(1)(x)

    return _workload(body, (333, 7), 24, loss="huber")


def text_cnn():
    body = _chain(
        *(
            layers.Embedding(5003, 50),
            layers.Dropout(0.2),
            layers.Conv1D(250, 5, activation="relu"),
        ),
        *(layers.GlobalMaxPooling1D(), layers.Dense(250, "relu"), layers.Dense(2)),
    )
    return _workload(body, (301,), 32, steps=8, vocabulary=5003)


def two_way_gru():
    body = _chain(
        layers.Embedding(3001, 60, mask_zero=True),
        layers.Bidirectional(layers.GRU(90, return_sequences=True)),
        *(layers.GRU(70, dropout=0.2), layers.Dense(6)),
    )
    return _workload(body, (57,), 50, steps=6, vocabulary=3001)


def small_lstm():
    body = _chain(layers.LSTM(50, return_sequences=True), layers.SimpleRNN(35), layers.Dense(1))
    return _workload(body, (60, 5), 32, steps=30, loss="mse")


def word_model():
    body = _chain(layers.Embedding(7001, 100), layers.LSTM(200, return_sequences=True))
    return _workload(_chain(body, layers.Dense(7001)), (35,), 20, vocabulary=7001)


def conv_lstm():
    body = _chain(layers.ConvLSTM2D(14, 3, padding="same"), _conv(1, activation="sigmoid"))
    return _workload(body, (7, 26, 26, 2), 10, loss="mse")


def vit():
    def body(x):
        x = layers.Reshape((-1, 72))(layers.Conv2D(72, 6, 6)(x))
        for _ in range(3):
            y = layers.LayerNormalization()(x)
            x = x + layers.MultiHeadAttention(3, 24, dropout=0.1)(y, y)
            x = x + layers.Dense(72)(layers.Dense(200, "gelu")(layers.LayerNormalization()(x)))
        return layers.Dense(100)(layers.GlobalAveragePooling1D()(x))

    return _workload(body, (54, 54, 3), 48, optimizer="lion")


def wide_mlp():
    stack = []
    for units in (1000, 700, 300):
        stack += [layers.Dense(units, "selu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    return _workload(_chain(*stack, layers.Dense(47)), (777,), 250, steps=16)


def recommender():
    def body(x):
        both = [layers.Embedding(20011, 48)(x[:, column]) for column in range(2)]
        x = layers.Concatenate()([*both, both[0] * both[1]])
        return layers.Dense(1)(layers.Dense(40, "relu")(layers.Dense(100, "relu")(x)))

    return _workload(body, (2,), 500, steps=30, vocabulary=20011, loss="mse")
