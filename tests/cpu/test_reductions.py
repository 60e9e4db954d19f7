import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.engine import fenced, normal
from support.tolerances import assert_within


def reductions(numpy, x, axes):
    return [
        numpy.sum(x * x, axes),
        numpy.max(x, axes),
        numpy.min(x, axes),
        numpy.any(x > 2, axes),
        numpy.all(x > -2, axes),
        numpy.sum(x > 0, axes),
        numpy.argmax(x.round(), axes[0]),
        numpy.argmin(x.round(), axes[-1]),
    ]


def check(shape, axes, isa, threads=2):
    (x,) = normal(0, shape)
    actual = fenced(lambda x: reductions(jnp, x, axes), x, isa=isa, threads=threads)
    for ours, exact in zip(actual, reductions(np, x.astype(float), axes), strict=True):
        assert_within("kernel", ours, exact)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 1), (0, 1)),
        ((1_000_003,), (0,)),
        ((100_003, 3), (0,)),
        ((96, 31, 31, 20), (0, 1, 2)),
        ((40, 1031), (0,)),
    ],
)
def test_long_reductions_match_float64(shape, axes, isa):
    check(shape, axes, isa)


@pytest.mark.parametrize("seed", range(15))
def test_random_reductions_match_float64(seed, isa):
    random = np.random.default_rng([seed, len(isa)])
    shape = tuple(map(int, random.choice([1, 2, 3, 16, 17, 40], random.integers(1, 5))))
    axes = sorted(random.permutation(len(shape))[: random.integers(1, len(shape) + 1)])
    check(shape, tuple(map(int, axes)), isa, threads=int(random.choice([1, 2, 16])))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_wins_every_extreme(axis, isa):
    (x,) = normal(0, (37, 37))
    x[np.arange(0, 37, 3), np.arange(0, 37, 3)[::-1]] = np.nan

    def extremes(numpy, x):
        return [f(x, axis) for f in (numpy.max, numpy.min, numpy.argmax, numpy.argmin)]

    for ours, exact in zip(
        fenced(lambda x: extremes(jnp, x), x, isa=isa), extremes(np, x), strict=True
    ):
        np.testing.assert_array_equal(ours, exact)


@pytest.mark.parametrize("classes", [2, 10, 1001])
def test_softmax_loss_and_gradient_match_float64(classes, isa):
    logits = 30 * normal(0, (19, classes))[0]
    labels = np.eye(classes, dtype="float32")[np.arange(19) % classes]
    loss = jax.value_and_grad(lambda x: -(jax.nn.log_softmax(x) * labels).sum())
    shifted = logits.astype(float) - logits.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    value, gradient = fenced(loss, logits, isa=isa)

    assert_within("kernel", value, -(logs * labels).sum())
    assert_within("kernel", gradient, np.exp(logs) - labels)


@pytest.mark.parametrize(("shape", "axis"), [((2,), 0), ((200,), 0), ((9, 33), 0), ((3, 17, 5), 1)])
def test_running_totals_match_float64(shape, axis, isa):
    (x,) = normal(0, shape)
    ours = fenced(lambda x: (x.cumsum(axis), jax.lax.cummax(x, axis, reverse=True)), x, isa=isa)
    assert_within("kernel", ours[0], x.astype(float).cumsum(axis))
    assert_within("kernel", ours[1], np.flip(np.maximum.accumulate(np.flip(x, axis), axis), axis))
