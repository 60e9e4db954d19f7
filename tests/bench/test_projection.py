"""From the events of a fit to its row, on a made-up clock."""

import math
import random

import pytest
from support.bench import Fit, way

from hasten.base.errors import HastenError
from hasten.bench import losses
from hasten.bench.rows import rows_of_fits


def row_of(fit, **order):
    return rows_of_fits([way("hasten")], [fit.timed(**order)], order.get("target"))[0]


def test_projection_is_near_the_real_time_for_fits_of_any_shape():
    draw = random.Random(0)
    for _ in range(300):
        step_s = 10 ** draw.uniform(-2.7, 0.3)
        fit = Fit(
            step_s=step_s,
            steps=draw.choice([1, 2, 7, 40, 300, 5000]),
            epochs=draw.choice([1, 3, 20, 500]),
            compile_s=draw.uniform(0, 5),
            validation_steps=draw.choice([0, 0, 1, 2, 10, 400]),
            validation_freq=draw.choice([1, 1, 1, 2, 5]),
            between_epochs_s=draw.uniform(0, 0.01),
            has_short_batch=draw.random() < 0.5,
        )
        fit.has_short_batch &= fit.steps > 1
        row = row_of(fit)
        assert row.fit_s == pytest.approx(fit.seconds(), rel=0.1), fit
        if fit.steps * fit.epochs > 2:
            assert row.step_ms == pytest.approx(1000 * step_s), fit


def test_a_long_fit_is_left_soon_and_compiling_is_kept_apart():
    fit = Fit(compile_s=7, validation_steps=10_000)
    row = row_of(fit, seconds=3)
    assert fit.now < 7 + 3 + 3.5 + 1.5
    assert (row.compile_s, row.samples_per_s) == pytest.approx((7, 3200))
    assert row.is_projected


def test_a_short_fit_is_measured_whole():
    fit = Fit(steps=20, epochs=2)
    row = row_of(fit)
    assert (row.fit_s, row.is_projected) == (pytest.approx(2.4), False)


def test_slow_steps_stop_before_the_deadline():
    fit = Fit(step_s=5)
    assert row_of(fit, deadline=14).step_ms == pytest.approx(5000)
    assert fit.now <= 14


def test_data_of_no_length_are_projected_only_once_an_epoch_has_ended():
    row = row_of(Fit(is_sized=False))
    assert row.fit_s is None
    assert "steps_per_epoch" in row.notes[0]
    short = Fit(is_sized=False, steps=207, validation_steps=5)
    assert row_of(short).fit_s == pytest.approx(short.seconds(), rel=0.02)


@pytest.mark.parametrize(("input_s", "is_limit"), [(0.002, False), (0.03, True)])
def test_a_slow_input_pipeline_is_named(input_s, is_limit):
    row = row_of(Fit(step_s=0.01, input_s=input_s))
    assert row.input_ms == pytest.approx(1000 * input_s)
    assert any("input pipeline is the limit: 75%" in note for note in row.notes) == is_limit


@pytest.mark.parametrize(
    ("target", "metric", "epochs"),
    [
        (("val_accuracy", 0.93), lambda epoch: 0.9 + 0.011 * epoch, 3),
        (("val_acc", 0.99), lambda epoch: 0.9899999499320984 if epoch > 1 else 0, 2),
        (("loss", 0.25), lambda epoch: 1 / epoch, 4),
    ],
)
def test_time_to_a_target_is_the_end_of_the_epoch_that_reaches_it(target, metric, epochs):
    fit = Fit(validation_steps=50, metric=metric)
    row = row_of(fit, target=target)
    assert (row.target_s, row.is_reached) == (pytest.approx(fit.seconds(epochs)), True)


def test_a_target_out_of_reach_gives_the_best_value():
    row = row_of(Fit(validation_steps=5, validation_freq=2, epochs=4), target=("val_accuracy", 1))
    assert (row.target_s, row.is_reached, row.best) == (None, False, pytest.approx(0.94))


def test_a_row_too_slow_for_the_target_is_projected_from_one_that_reached_it():
    target, slow = ("val_accuracy", 0.945), Fit(step_s=0.5, validation_steps=50)
    timings = [Fit(validation_steps=50).timed(target=target)]
    timings.append(slow.timed(target=target, target_epochs=5, deadline=60))
    row = rows_of_fits([way("quick"), way("slow")], timings, target)[1]
    assert slow.now < 12
    assert (row.target_s, row.is_reached) == (pytest.approx(slow.seconds(5), rel=0.01), False)


def test_a_target_that_the_fit_never_reports_lists_those_it_does():
    with pytest.raises(HastenError, match="names val_auc, but this fit reports only loss"):
        Fit().timed(target=("val_auc", 0.9))


def test_rows_are_compared_with_stock_jax_and_with_one_worker():
    ways = [way("hasten"), way("tf", is_stock=True), way("jax", is_stock=True), way("stuck")]
    ways += [way("two", workers=2, family="hasten"), way("half", precision="bf16")]
    fits = [Fit(step_s=0.02), Fit(), Fit(), Fit(loss=lambda _: 3), Fit(step_s=0.016), Fit()]
    timings = [fit.timed() for fit in fits]
    timings[2].engine = "xla"
    rows = rows_of_fits(ways, timings, None)
    assert [r.losses for r in rows] == ["same", "same", "reference", "different", "same", "same"]
    assert [row.speedup for row in rows] == [None] * 4 + [pytest.approx(1.25), None]
    assert (rows[5].precision, rows[5].notes) == (
        "float32",
        ["bf16 was asked for, but it ran in float32"],
    )


def test_each_first_step_gets_its_own_loss_back_across_epochs():
    timing = Fit(steps=3, loss=lambda step: 10 - step).timed()
    assert losses.first_losses(timing) == pytest.approx(range(10, 0, -1))


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([2.301, 2.1, 1.8, 1.5, 1.21, 1.0], "same"),
        ([2.2, 2.25, 1.7, 1.65, 1.1, 1.1], "close"),
        ([2.3] * 6, "different"),
        ([2.3, 2.1, math.nan], "different"),
        ([], None),
    ],
)
def test_losses_are_told_from_sampling_noise(values, verdict):
    assert losses.agreement(values, [2.3, 2.1, 1.8, 1.5, 1.2, 1.0], "float32") == verdict
