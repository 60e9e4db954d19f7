"""Today's layers train under `--strict` with nothing left to XLA."""

import keras
import numpy as np
import pytest
from keras import layers
from support.training import assert_trains_alike


def images():
    x = inputs = keras.Input((9, 10, 6))
    x = layers.Conv2D(8, 3, padding="same", groups=2, dilation_rate=2, use_bias=False)(x)
    x = skipped = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.DepthwiseConv2D(5, 2, "same", activation="silu")(x)
    x *= layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    ways = [layers.Conv2DTranspose(3, 3, 2, "same"), layers.UpSampling2D(interpolation="bilinear")]
    wide = layers.Concatenate()([*(way(x) for way in ways), layers.UpSampling2D()(x)])
    x = layers.Concatenate()([wide[:, :9], layers.GroupNormalization(2)(skipped)])
    return inputs, layers.Flatten()(x)


def tokens():
    inputs = keras.Input((7,), dtype="int32")
    x = layers.Embedding(9, 10, "glorot_normal", mask_zero=True)(inputs)
    x = layers.GRU(6, return_sequences=True, recurrent_dropout=0.2)(x)
    x = layers.SeparableConv1D(5, 2)(layers.Conv1DTranspose(4, 3, 2)(x))
    return inputs, layers.Flatten()(layers.Conv1D(4, 2, dilation_rate=3, padding="causal")(x))


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("network", [images, tokens])
def test_layers_train_as_on_stock_keras(network):
    def script():
        inputs, features = network()
        model = keras.Model(inputs, layers.Dense(2)(features))
        rate = keras.optimizers.schedules.CosineDecay(0.05, 4, warmup_target=0.1, warmup_steps=1)
        model.compile(keras.optimizers.SGD(rate, global_clipnorm=0.5), "mse")
        random = np.random.default_rng(0)
        x = random.uniform(0, 9, (5, *inputs.shape[1:])).astype(inputs.dtype)
        before = model.get_weights()
        model.train_on_batch(x, random.standard_normal((5, 2)))
        return [new - old for new, old in zip(model.get_weights(), before, strict=True)]

    assert_trains_alike(script)
