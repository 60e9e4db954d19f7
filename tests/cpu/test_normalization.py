import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.convolutions import Case
from support.engine import fenced, launches, normal
from support.tolerances import assert_within

SAME = ((1, 1), (1, 1))


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / (x.var(axes, keepdims=True) + 1e-3) ** 0.5


@pytest.mark.parametrize("axes", [(0, 1), (2,), (1,)])
@pytest.mark.parametrize("offset", [0, 3000])
def test_one_pass_variance_survives_a_large_mean(axes, offset, isa):
    x = normal(0, (50, 300, 19))[0] + offset
    x[0, 0] = offset + 50
    actual = fenced(lambda x: (x.mean(axes), x.var(axes)), x, isa=isa)
    assert_within("kernel", actual[0], x.mean(axes, float))
    assert_within("kernel", actual[1], x.var(axes, float))


def test_a_constant_has_no_negative_variance():
    x = np.tile(np.geomspace(1e-3, 1e6, 40, dtype="float32"), (777, 1))
    assert np.isfinite(fenced(lambda x: x.std(0), x)).all()


def two_layers(case):
    def loss(image, kernel, weights):
        hidden = jnp.tanh(normalized(case.convolve(image, kernel), (0, 1, 2)))
        return (jnp.tanh(hidden @ weights) * hidden).sum()

    return jax.grad(loss, (0, 1, 2)), *case.arguments()[:2], *normal(2, (case.filters,) * 2)


@pytest.mark.parametrize(
    ("case", "kernel", "threads"),
    [
        (Case((5, 13, 15, 33), (3, 3), 47, SAME), "winograd_convolution", 64),
        (Case((3, 11, 12, 5), (1, 1), 300), "contraction", 2),
        (Case((4, 9, 14, 21), (3, 3), 21, SAME, (2, 1), groups=21), "depthwise", 2),
    ],
)
def test_batch_normalization_after_a_product_matches_xla(case, kernel, threads, isa):
    step, *arguments = two_layers(case)
    actual = fenced(step, *arguments, isa=isa, threads=threads, expect=kernel)
    for ours, theirs in zip(actual, jax.jit(step)(*arguments), strict=True):
        assert_within("gradient", ours, theirs)


def test_statistics_take_no_pass_over_the_result_of_a_product():
    """The second launch only adds up a few subtotals, which is why it is one task."""
    arguments = normal(0, (8192, 40), (40, 64))
    kinds = launches(lambda x, w: normalized(x @ w, 0), *arguments)
    assert [kind for kind, tasks in kinds if tasks > 1] == ["contraction", "elementwise"]
