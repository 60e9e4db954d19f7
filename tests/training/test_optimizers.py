import keras
import numpy as np
import pytest
from keras import optimizers
from support.engine import normal
from support.tolerances import assert_within
from support.training import stock_and_ours

NAMES = "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop SGD".split()  # noqa: SIM905
OPTIMIZERS = {name: lambda name=name: getattr(optimizers, name)(0.05) for name in NAMES} | {
    "amsgrad": lambda: optimizers.Adam(0.05, amsgrad=True, global_clipnorm=1),
    "nesterov": lambda: optimizers.SGD(0.05, 0.9, nesterov=True, clipnorm=1, weight_decay=0.1),
    "centered": lambda: optimizers.RMSprop(0.05, momentum=0.5, centered=True, clipvalue=0.5),
    "averaged": lambda: optimizers.SGD(0.05, use_ema=True, ema_overwrite_frequency=3),
    "cosine": lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 4)),
    "exponential": lambda: optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)),
    "schedule_free": lambda: optimizers.ScheduleFreeAdamW(0.05),
    "scaled": lambda: optimizers.LossScaleOptimizer(optimizers.Adam(0.05), dynamic_growth_steps=2),
    "accumulating": lambda: optimizers.Adam(0.05, gradient_accumulation_steps=2),
}


class Linear(keras.layers.Layer):
    """With the mean of its output as the loss, its gradient is exactly its input."""

    def build(self, shape):
        self.kernel = self.add_weight(shape[1:], "random_normal")

    def call(self, x):
        return keras.ops.sum(x * self.kernel, (1, 2))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_matches_xla_on_equal_gradients(name):
    gradients = normal(0, (6, 1, 7, 19))[0] * np.geomspace(1e-3, 10, 19, dtype="float32")

    def script():
        model = keras.Sequential([keras.Input((7, 19)), Linear()])
        model.compile(OPTIMIZERS[name](), lambda _, output: output)
        start = model.get_weights()[0]
        for gradient in gradients:
            model.train_on_batch(gradient, np.zeros(1))
        return [
            model.get_weights()[0] - start,
            *(each.numpy() for each in model.optimizer.variables),
        ]

    expected, actual, records = stock_and_ours(script)

    assert [(each.engine, each.steps, each.fallbacks) for each in records] == [("cpu", 6, [])]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_within("gradient", ours, theirs)
