import jax
import keras
import numpy as np
import pytest
from keras import layers
from support.tolerances import assert_within
from support.training import assert_trains_alike, hastened, small_data, small_model, stock_and_ours

from hasten import HastenError
from hasten.engines.cpu import engine, native
from hasten.training import trial

X, Y = small_data()


def trained(model):
    model.fit(X, Y, 10, epochs=2, verbose=0)
    return model.get_weights()


def with_layer(function):
    stack = [layers.Flatten(), layers.Dense(9), layers.Lambda(function), layers.Dense(1)]
    model = keras.Sequential([keras.Input((6, 6, 2)), *stack])
    model.compile("sgd", "mse")
    return model


def in_bfloat16():
    model = keras.Sequential([layers.Flatten(), layers.Dense(1, dtype="mixed_bfloat16")])
    model.compile("sgd", "mse")
    return model


WHOLE_STEPS = {
    "run_eagerly=True": lambda: small_model(run_eagerly=True),
    "jit_compile=False": lambda: small_model(jit_compile=False),
    "bfloat16": in_bfloat16,
}


def assert_left_to_xla(build, reason, **settings):
    expected, actual, (record,) = stock_and_ours(lambda: trained(build()), strict=False, **settings)
    np.testing.assert_array_equal(actual[0], expected[0])
    assert (record.engine, record.steps) == ("xla", 4)
    assert [reason in each for each in record.fallbacks] == [True]
    with hastened(strict=True), pytest.raises(HastenError, match=f"--strict.*{reason}"):
        trained(build())


@pytest.mark.parametrize("reason", WHOLE_STEPS)
def test_a_whole_step_falls_back_with_its_reason_unless_strict(reason):
    assert_left_to_xla(WHOLE_STEPS[reason], reason)


def test_a_processor_without_avx2_uses_xla(monkeypatch):
    monkeypatch.setattr(native, "instruction_sets", list)
    assert_left_to_xla(small_model, "AVX2", device="auto")


def test_a_fault_in_our_compiler_costs_only_speed(monkeypatch):
    monkeypatch.setattr(engine, "lower", lambda step: 1 / 0)
    assert_left_to_xla(small_model, "ZeroDivisionError")


def test_an_unknown_keras_runs_as_it_is(monkeypatch):
    trainer = next(each for each in keras.Model.__mro__ if "_make_function" in vars(each))
    original = trainer._make_function
    monkeypatch.setattr(
        trainer, "_make_function", lambda self, step, **kw: original(self, step, **kw)
    )
    assert_left_to_xla(small_model, "not one that this hasten knows")


def test_device_xla_is_stock_keras():
    expected, actual, (record,) = stock_and_ours(lambda: trained(small_model()), device="xla")
    np.testing.assert_array_equal(actual[0], expected[0])
    assert (record.engine, record.fallbacks) == ("xla", [])


def test_strict_allows_a_light_island():
    assert_trains_alike(lambda: trained(with_layer(keras.ops.sort)), fallbacks=["sort"])


def test_strict_forbids_a_product_in_an_island():
    def branching(x):
        return jax.lax.cond(x[0, 0] > 0, lambda: x @ np.ones((9, 9), "float32") / 9, lambda: x)

    assert_trains_alike(lambda: trained(with_layer(branching)), fallbacks=["cond"], strict=False)
    with hastened(strict=True), pytest.raises(HastenError, match=r"--strict.*cond"):
        trained(with_layer(branching))


@pytest.mark.parametrize(("our_time", "winner"), [(2, "xla"), (0.5, "cpu")])
def test_auto_holds_a_trial_on_a_copy_and_remembers_it(our_time, winner, monkeypatch, tmp_path):
    real_time, times = trial._best_time, [our_time, 1]
    monkeypatch.setenv("HASTEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(trial, "DUE_AFTER_S", 0)
    monkeypatch.setattr(
        trial, "_best_time", lambda *arguments: real_time(*arguments) and times.pop()
    )

    for _ in range(2):  # A second trial would find no times left.
        expected, actual, (record,) = stock_and_ours(
            lambda: trained(with_layer(keras.ops.tanh)), device="auto", strict=False
        )
        assert_within("training", actual[0], expected[0])
        assert (record.engine, record.steps, times) == (winner, 4, [])
