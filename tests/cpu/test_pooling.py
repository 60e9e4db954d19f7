import jax
import numpy as np
import pytest
from support.engine import fenced, normal
from support.tolerances import assert_within

CASES = [  # Shape, window, stride, padding.
    ((3, 8, 8, 32), (2, 2), (2, 2), ((0, 0), (0, 0))),
    ((3, 13, 11, 19), (2, 2), (2, 2), ((0, 0), (0, 0))),
    ((2, 12, 13, 5), (3, 3), (2, 2), ((0, 1), (1, 1))),
    ((2, 7, 9, 1), (3, 2), (1, 1), ((1, 1), (0, 1))),
    ((2, 14, 15, 3), (2, 1), (3, 4), ((0, 0), (0, 0))),
    ((2, 20, 21, 17), (7, 6), (1, 1), ((3, 3), (2, 3))),
    ((1, 35, 17, 2), (17, 17), (17, 17), ((0, 0), (0, 0))),
]


def in_float64(kind, x, gradient, window, stride, padding):
    padded = np.pad(
        x.astype(float), ((0, 0), *padding, (0, 0)), constant_values=-np.inf if kind == "max" else 0
    )
    result, of_padded = np.zeros(gradient.shape), np.zeros(padded.shape)
    for n, i, j, c in np.ndindex(gradient.shape):
        top, left = i * stride[0], j * stride[1]
        place = np.s_[n, top : top + window[0], left : left + window[1], c]
        values = padded[place]
        result[n, i, j, c] = values.max() if kind == "max" else values.sum()
        shares = np.arange(values.size).reshape(window) == values.argmax() if kind == "max" else 1
        of_padded[place] += shares * gradient[n, i, j, c]
    return result, of_padded[:, padding[0][0] :, padding[1][0] :][:, : x.shape[1], : x.shape[2]]


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize(("shape", "window", "stride", "padding"), CASES)
def test_pooling_and_its_gradient_match_float64(kind, shape, window, stride, padding, isa):
    def pool(x):
        start, fold = (-np.inf, jax.lax.max) if kind == "max" else (0.0, jax.lax.add)
        pads = ((0, 0), *padding, (0, 0))
        return jax.lax.reduce_window(x, start, fold, (1, *window, 1), (1, *stride, 1), pads)

    def both_passes(x, gradient):
        result, backward = jax.vjp(pool, x)
        return result, *backward(gradient)

    x = normal(0, shape)[0].round()  # With many ties, which the first of the window has to win.
    (gradient,) = normal(1, jax.eval_shape(pool, x).shape)
    expected = in_float64(kind, x, gradient, window, stride, padding)
    for ours, exact in zip(fenced(both_passes, x, gradient, isa=isa), expected, strict=True):
        assert_within("kernel", ours, exact)
