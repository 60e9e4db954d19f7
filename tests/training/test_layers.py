"""Layers that the random models lack train under `--strict`, with nothing left to XLA."""

import keras
import numpy as np
import pytest
from keras import layers
from support.training import assert_trains_alike


def network():
    inputs = keras.Input((7,), dtype="int32")
    x = layers.Embedding(9, 6, "ones", mask_zero=True)(inputs)
    x = layers.GRU(6, return_sequences=True, recurrent_dropout=0.2)(x)
    x = layers.Reshape((5, 3, 4))(layers.Conv1DTranspose(4, 3, 2)(x))
    x = layers.Conv2D(4, 3, padding="same", groups=2)(layers.GroupNormalization(2)(x))
    x = layers.DepthwiseConv2D(5, 2, "same")(layers.UpSampling2D(interpolation="bilinear")(x))
    return inputs, layers.Flatten()(x)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_layers_train_as_on_stock_keras():
    def script():
        inputs, features = network()
        model = keras.Model(inputs, features)
        rate = keras.optimizers.schedules.CosineDecay(0.05, 4, warmup_target=0.1, warmup_steps=1)
        model.compile(keras.optimizers.SGD(rate, global_clipnorm=0.5), "mse")
        random = np.random.default_rng(0)
        x = random.uniform(0, 9, (5, *inputs.shape[1:])).astype(inputs.dtype)
        before = model.get_weights()
        model.train_on_batch(x, random.standard_normal((5, features.shape[1])))
        return [new - old for new, old in zip(model.get_weights(), before, strict=True)]

    assert_trains_alike(script)
