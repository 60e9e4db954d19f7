import jax
import jax.numpy as jnp
import pytest
from support.engine import fenced, launches, normal
from support.tolerances import assert_within


def lstm(inputs, kernel, recurrent, bias, reverse=False):
    def cell(state, x):
        entry, keep, new, leave = jnp.split(x @ kernel + state[0] @ recurrent / 4 + bias, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(entry) * jnp.tanh(new)
        output = jax.nn.sigmoid(leave) * jnp.tanh(memory)
        return (output, memory), output

    start = jnp.zeros((inputs.shape[1], len(recurrent)))
    return jax.lax.scan(cell, (start, start), inputs, reverse=reverse)[1]


def lstm_arguments(steps, batch, width, units):
    return normal(0, (steps, batch, width), (width, 4 * units), (units, 4 * units), (4 * units,))


def with_gradients(function):
    def step(*arguments):
        result, backward = jax.vjp(function, *arguments)
        return result, backward(result)

    return step


def assert_like_xla(function, *arguments):
    actual, expected = fenced(function, *arguments), jax.jit(function)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_within("gradient", ours, theirs)


@pytest.mark.parametrize(
    ("sizes", "reverse"), [((5, 13, 7, 37), False), ((4, 1, 9, 16), True), ((1, 6, 1, 5), False)]
)
def test_lstm_and_its_gradients_match_xla(sizes, reverse):
    step = with_gradients(lambda *each: lstm(*each, reverse=reverse))
    assert_like_xla(step, *lstm_arguments(*sizes))


def test_one_step_of_an_lstm_is_one_product_each_way():
    short, long = (
        [kind for kind, _ in launches(with_gradients(lstm), *lstm_arguments(steps, 16, 32, 48))]
        for steps in (4, 5)
    )
    assert long.count("contraction") - short.count("contraction") == 2
    assert len(long) - len(short) <= 6


def test_a_recurrent_convolution_matches_xla():
    def convolve(image, kernel):
        return jax.lax.conv_general_dilated(
            image, kernel, (1,), "SAME", dimension_numbers=("NXC", "XIO", "NXC")
        )

    def network(frames, kernel, recurrent):
        def cell(state, frame):
            return jnp.tanh(convolve(frame, kernel) + convolve(state, recurrent) / 9), None

        return jax.lax.scan(cell, jnp.zeros((2, 9, 6)), frames)[0]

    assert_like_xla(with_gradients(network), *normal(0, (4, 2, 9, 5), (3, 5, 6), (3, 6, 6)))


BODIES = {
    "only sums": lambda w, a, b, x: ((a + x.T @ x, b + w @ w), ()),
    "a sum that is read": lambda w, a, b, x: ((a + x @ w, b * a), ()),
    "a sum that is saved": lambda w, a, b, x: ((new := a + b @ x, jnp.tanh(b)), new),
    "a sum in two places": lambda w, a, b, x: ((a + x @ w,) * 2, ()),
    "a sum of its own": lambda w, a, b, x: ((a + a @ x, b + (a @ x).sum()), ()),
    "no step waits": lambda w, a, b, x: ((a, b), (x @ w, w, x, 1 - x)),
    "a swap": lambda w, a, b, x: ((b, a + x), (a, 1 - a, jnp.pad(b @ w, 1)[::2])),
    "a loop inside": lambda w, a, b, x: (
        (jax.lax.scan(lambda c, row: (c + jnp.outer(row, row) @ b, None), a, x)[0], b / 2),
        jax.lax.scan(lambda c, row: (c @ w, c + row), x[0], w)[1],
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_moving_work_out_of_a_loop_keeps_its_results(name):
    def loop(weights, first, second, inputs):
        return jax.lax.scan(
            lambda state, x: BODIES[name](weights, *state, x), (first, second), inputs
        )

    assert_like_xla(loop, *normal(0, (6, 6), (6, 6), (6, 6), (3, 6, 6)))
