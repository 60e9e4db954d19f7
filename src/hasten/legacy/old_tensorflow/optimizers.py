"""The optimizers of `tf.train`, as Keras's, with TensorFlow 1's defaults."""

from typing import Any

import keras

from hasten.legacy.old_keras import update_rules
from hasten.legacy.old_keras.optimizers import as_today
from hasten.legacy.record import cannot, note


def _made(kind: str, learning_rate: Any, **options: Any) -> Any:
    if not isinstance(learning_rate, keras.optimizers.schedules.LearningRateSchedule):
        if callable(learning_rate):
            raise cannot(
                "a rate that follows the global step", "Use one of keras.optimizers.schedules"
            )
        learning_rate = float(learning_rate)
    note(f"this optimizer is Keras's {kind}, with TensorFlow 1's defaults and update rule")
    with as_today():
        return getattr(keras.optimizers, kind)(learning_rate, **options)


def GradientDescentOptimizer(learning_rate: Any, use_locking: bool = False, name: str = "") -> Any:
    return _made("SGD", learning_rate)


def MomentumOptimizer(
    learning_rate: Any,
    momentum: float,
    use_locking: bool = False,
    name: str = "",
    use_nesterov: bool = False,
) -> Any:
    return _made("SGD", learning_rate, momentum=float(momentum), nesterov=use_nesterov)


def AdamOptimizer(
    learning_rate: Any = 0.001,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    **_: Any,
) -> Any:
    return _made("Adam", learning_rate, beta_1=beta1, beta_2=beta2, epsilon=epsilon)


def AdadeltaOptimizer(
    learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-8, **_: Any
) -> Any:
    return _made("Adadelta", learning_rate, rho=rho, epsilon=epsilon)


def AdagradOptimizer(learning_rate: Any, initial_accumulator_value: float = 0.1, **_: Any) -> Any:
    return _made(
        "Adagrad", learning_rate, initial_accumulator_value=initial_accumulator_value, epsilon=0.0
    )


def FtrlOptimizer(
    learning_rate: Any,
    learning_rate_power: float = -0.5,
    use_locking: bool = False,
    name: str = "",
    **options: Any,
) -> Any:
    return _made("Ftrl", learning_rate, learning_rate_power=learning_rate_power, **options)


def RMSPropOptimizer(
    learning_rate: Any,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-10,
    use_locking: bool = False,
    centered: bool = False,
    name: str = "",
) -> Any:
    optimizer = _made(
        "RMSprop", learning_rate, rho=decay, momentum=momentum, epsilon=epsilon, centered=centered
    )
    update_rules.adopt(optimizer, update_rules.rmsprop_from_ones)
    return optimizer
