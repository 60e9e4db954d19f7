import keras
import numpy as np
import pytest
from keras import layers
from support.emulation import avx512_with_bf16
from support.engine import normal
from support.tolerances import TOLERANCE, assert_within
from support.training import hastened

from hasten.engines.cpu import native


def first_step(policy="float32"):
    """What one step adds to the weights, as one vector."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        stack = [layers.Conv1D(32, 3, activation="tanh"), layers.BatchNormalization()]
        stack += [layers.Dropout(0.2), layers.GRU(32), layers.Dense(3)]
        model = keras.Sequential([keras.Input((6, 16)), *stack])
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(keras.optimizers.SGD(1.0), "mse")
    before = [each.numpy() for each in model.trainable_weights]
    model.train_on_batch(*normal(0, (32, 6, 16), (32, 3)))
    assert {each.dtype for each in model.trainable_weights} == {"float32"}
    pairs = zip(model.trainable_weights, before, strict=True)
    return np.concatenate([(after.numpy() - old).ravel() for after, old in pairs])


@pytest.fixture(scope="module")
def in_float32():
    return first_step()


@pytest.mark.parametrize(("flag", "policy"), [("bf16", "float32"), ("float32", "mixed_bfloat16")])
def test_the_flag_and_the_policy_both_train_in_bf16_on_our_kernels(flag, policy, in_float32):
    with avx512_with_bf16(), hastened(precision=flag) as records:
        actual = first_step(policy)
    assert [(r.engine, r.precision, r.fallbacks) for r in records()] == [("cpu", "bf16", [])]
    assert_within("bf16", actual, in_float32)
    assert np.linalg.norm(actual - in_float32) > TOLERANCE["training"] * np.linalg.norm(actual)


def test_without_the_instructions_the_flag_leaves_float32(monkeypatch, in_float32):
    monkeypatch.setattr(native, "has_bf16", lambda isa=None: False)
    with hastened(precision="bf16") as records:
        assert_within("gradient", first_step(), in_float32)
    (record,) = records()
    assert record.precision == "float32"
    assert record.fallbacks == ["--precision bf16, since this processor has no bf16 instructions"]
