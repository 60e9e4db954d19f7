"""A shared step gives what stock XLA gives for the whole. Threads stand in for workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from jax.extend import core
from keras import layers
from support.tolerances import assert_within

from hasten.compiler.sharing.exchange import sum_over_workers
from hasten.compiler.sharing.values import Share
from hasten.compiler.sharing.worker import share_step
from hasten.engines.cpu.engine import CpuEngine
from hasten.engines.jaxprs import all_equations, multiplications


def run_together(monkeypatch, functions, arrays):
    barrier, terms = threading.Barrier(len(functions), timeout=60), {}

    def add_up(*own):
        terms[threading.get_ident()] = list(map(np.asarray, own))
        barrier.wait()
        sums = [np.sum(each, 0, each[0].dtype) for each in zip(*terms.values(), strict=True)]
        barrier.wait()
        return list(map(jnp.asarray, sums))

    monkeypatch.setattr(sum_over_workers, "impl", add_up)
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: function(*arrays), functions))


def exchanges(step):
    return [each for each in all_equations(step.eqns) if each.primitive is sum_over_workers]


def pictures():
    x = inputs = keras.Input((6, 6, 2))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", use_bias=False)(x))
    x = layers.Dropout(0.3)(layers.MaxPooling2D()(layers.DepthwiseConv2D(2)(layers.ReLU()(x))))
    x = layers.Concatenate()([x, layers.AveragePooling2D(2)(layers.UpSampling2D()(x))])
    return keras.Model(inputs, layers.Dense(3)(layers.Flatten()(x)))


def sequences():
    x = inputs = keras.Input((4,), dtype="int32")
    x = layers.LSTM(3, return_sequences=True, dropout=0.2)(
        layers.Embedding(5, 3, mask_zero=True)(x)
    )
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x))
    return keras.Model(inputs, layers.Dense(3)(layers.GRU(2, go_backwards=True)(x)))


@pytest.mark.parametrize("make", [pictures, sequences])
def test_workers_train_as_one_and_exchange_only_sums(monkeypatch, make):
    keras.utils.set_random_seed(0)
    model, rows = make(), 7
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1, global_clipnorm=1), loss, metrics=["accuracy"])
    x = np.random.uniform(0, 5, (rows, *model.input_shape[1:])).astype(model.inputs[0].dtype)
    batch = x, np.random.randint(0, 3, rows, "int32"), np.random.rand(rows).astype("float32")
    model._symbolic_build(data_batch=batch)
    state = model._get_jax_state(True, True, True, True)
    step, arrays = jax.make_jaxpr(model.train_step)(state, batch), jax.tree.leaves((state, batch))
    shares = [share_step(step, len(arrays) - 3, rank, 2) for rank in range(2)]

    expected = jax.jit(core.jaxpr_as_fun(step))(*arrays)
    functions = [CpuEngine().prepare(share, {}).run for share in shares]
    for results in run_together(monkeypatch, functions, arrays):
        assert_within(
            "gradient",
            *(
                np.concatenate([np.ravel(a) for a in each if a.dtype == "float32"])
                for each in (results, expected)
            ),
        )
    assert [multiplications(each.eqns) * rows / multiplications(step.eqns) for each in shares] == [
        3,
        4,
    ]
    assert all(rows not in each.aval.shape for e in exchanges(shares[0]) for each in e.invars)
    # One for the gradients and the metrics. Batch norm adds its mean, its variance, and
    # three sums of their gradient, each of which needs the one before.
    assert len(exchanges(shares[0])) == {pictures: 6, sequences: 1}[make]


def running_sum(x):
    return jax.lax.scan(lambda total, row: (total + row, total), x[0], x)[1]


def normalizing_loop(x):
    return jax.lax.scan(lambda h, c: (h - h.mean(0) + c[:, None], h.sum()), x, x.T)[0]


MOVES = [
    lambda x: x[::-1],
    lambda x: x[:, ::-1] * 2,
    lambda x: x - x.mean(0),
    lambda x: x - x.max(0),
    lambda x: jnp.tanh(x @ x.T @ x),
    lambda x: jnp.cumsum(x, 0),
    lambda x: jnp.cumsum(x, 1),
    lambda x: jnp.sort(x, 0),
    lambda x: jnp.roll(x, 1, 0),
    lambda x: x.T.reshape(x.shape),
    lambda x: jnp.sin(x.reshape(-1)).reshape(x.shape),
    lambda x: x[jnp.argsort(x[:, 0])],
    lambda x: jnp.take_along_axis(x, jnp.argsort(x, 1), 1),
    lambda x: x[:, jnp.array([1, 0, 3, 3])],
    lambda x: x.at[0].set(1),
    lambda x: x.at[:, jnp.array([1, 1])].add(x[:, 2:]),
    lambda x: x + jnp.arange(len(x))[:, None],
    lambda x: jnp.where((x > 0.5).any(0), x, -x),
    lambda x: jnp.stack(jnp.unstack(x, axis=1)[::-1], 1),
    lambda x: jnp.concatenate([x, x])[1 : len(x) + 1],
    lambda x: x * jax.random.normal(jax.random.key(0), x.shape),
    lambda x: jax.lax.cond(x.sum() > 0, jnp.cos, jnp.sin, x),
    running_sum,
]


@pytest.mark.parametrize("seed", range(len(MOVES) // 3 + 1))
def test_any_mixing_of_rows_gives_the_whole_result(monkeypatch, seed):
    order = np.random.default_rng(0).permutation(len(MOVES))

    def loss(weights, x):
        x = x * weights
        for number in order[3 * seed : 3 * seed + 3]:
            x = MOVES[number](x)
        return (x**2).mean(), x

    # With as many rows as columns, a wrong axis would go unnoticed by the shapes.
    random = np.random.default_rng(seed)
    arrays = [random.random(shape, "float32") for shape in (4, (4 + seed % 2, 4))]
    step = jax.make_jaxpr(jax.value_and_grad(loss, has_aux=True))(*arrays)
    functions = [
        core.jaxpr_as_fun(share_step(step, 1, rank, 2 + seed % 2)) for rank in range(2 + seed % 2)
    ]

    expected = jax.jit(core.jaxpr_as_fun(step))(*arrays)
    for results in run_together(monkeypatch, functions, arrays):
        for actual, whole in zip(results, expected, strict=True):
            assert_within("gradient", actual, whole)


def test_a_loop_may_exchange_at_each_turn():
    x = np.random.default_rng(0).random((4, 3), "float32")
    step = jax.make_jaxpr(normalizing_loop)(x)
    # Even shares differ only in their offsets, so one rank's shapes show what is exchanged.
    inside, last = exchanges(share_step(step, 0, 0, 2))
    assert [each.aval.shape for each in inside.invars] == [(3,)]
    assert [each.aval.shape for each in last.invars] == [(4, 3)]


def test_shares_cover_each_row_once():
    for rows, count in np.random.default_rng(0).integers(1, 70, (50, 2)).tolist():
        spans = [Share(rank, count, rows).span(3 * rows) for rank in range(count)]
        assert [n for start, end in spans for n in range(start, end)] == list(range(3 * rows))
        assert np.ptp([end - start for start, end in spans]) <= 3
