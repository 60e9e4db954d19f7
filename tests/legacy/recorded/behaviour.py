"""Prints, as JSON, what some old calls do. It runs on Python 3.7 with the old frameworks too.

Each file beside it is this script's output on one of them, in an environment of its own:

    python behaviour.py keras2 > keras2.json  # keras==2.2.4 tensorflow==1.15.5
    python behaviour.py tf1 > tf1.json        # tensorflow==1.13.2
    python behaviour.py tf1.15 > tf1.15.json  # tensorflow==1.15.5
    python behaviour.py tf2 > tf2.json        # tensorflow==2.3.4
"""

import json
import sys
from unittest import mock

import numpy as np
import tensorflow as tf

ERA = sys.argv[1]
if ERA == "keras2":
    import keras
else:
    from tensorflow import keras
K, L, Sequential = keras.backend, keras.layers, keras.models.Sequential
results = {}


def counting_last(get_updates, owner, name):
    """These versions read their count of steps in a race with adding one to it."""

    def ordered(self, loss, params):
        with mock.patch.object(owner, name, lambda *_: tf.no_op()):
            updates = get_updates(self, loss, params)
        with tf.control_dependencies([each for each in updates if not isinstance(each, tuple)]):
            count = tf.assign_add(self.iterations, 1)
        pairs = [each for each in updates if isinstance(each, tuple)]
        with tf.control_dependencies([count]):
            return [count, *(tf.assign(*pair) for pair in pairs)]

    return ordered


if ERA == "keras2" and keras.__version__ == "2.2.4":
    for kind in keras.optimizers.Optimizer.__subclasses__():
        kind.get_updates = counting_last(kind.get_updates, K, "update_add")
if tf.__version__ == "1.13.2":
    for kind in (keras.optimizers.SGD, keras.optimizers.Adamax, keras.optimizers.Nadam):
        kind.get_updates = counting_last(
            kind.get_updates, sys.modules[kind.__module__].state_ops, "assign_add"
        )


def drawn(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


def fixed(model):
    model.set_weights([0.5 * drawn(*each.shape) + 0.6 for each in model.get_weights()])
    return model


def keep(name, *values):
    flat = np.concatenate([np.ravel(each) for each in values]).astype(float)
    results[name] = [float("%.7g" % each) for each in flat]  # noqa: UP031


def descend(name, optimizer):
    """The loss is linear, so the gradient is the input. Its sizes span those of epsilon."""
    model = Sequential([L.Dense(1, input_dim=4, kernel_initializer="zeros")])
    model.compile(optimizer, lambda _, output: K.mean(output))
    for gradient in drawn(6, 1, 4) * [1, 0.1, 1e-3, 1e-5]:
        model.train_on_batch(gradient, np.zeros((1, 1)))
    keep(name, *model.get_weights())


def optimizers():
    made = keras.optimizers
    for name in ("SGD", "RMSprop", "Adagrad", "Adadelta", "Adam", "Adamax", "Nadam"):
        descend(name, getattr(made, name)())
    descend("by name", "adadelta")
    descend("decay", made.SGD(lr=0.1, momentum=0.9, decay=0.5, nesterov=True))
    descend("adam decay", made.Adam(lr=0.1, decay=0.5, amsgrad=True, epsilon=None))
    descend("clipnorm", made.SGD(lr=0.1, clipnorm=0.5))
    if ERA in ("keras2", "tf1"):
        descend("by position", made.SGD(0.1, 0.9, 0.25))
    descend("schedule_decay", made.Nadam(lr=0.1, schedule_decay=0.1))
    if ERA.startswith("tf1"):
        for name in ("GradientDescent", "Adam", "RMSProp", "Adagrad", "Adadelta", "Ftrl"):
            descend("tf " + name, getattr(tf.train, name + "Optimizer")(0.1))
        descend("tf Momentum", tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True))
        descend("tf centered", tf.train.RMSPropOptimizer(0.1, 0.5, 0.7, centered=True))


def layers():
    x = drawn(2, 5, 3)
    for kind in (L.LSTM, L.GRU):
        keep(kind.__name__, fixed(Sequential([kind(2, input_shape=(5, 3))])).predict(x))
    sloped = Sequential([L.Activation("hard_sigmoid", input_shape=(5, 3))])
    keep("hard_sigmoid", sloped.predict(4 * x)[0])
    keep("Conv2D", Sequential([L.Conv2D(1, 3, 3, input_shape=(9, 9, 1))]).output_shape[1:])

    model = fixed(Sequential([L.SimpleRNN(2, stateful=True, batch_input_shape=(1, 5, 3))]))
    carried = [model.predict(x / 9, batch_size=1), model.predict(x[:1] / 9)]
    model.reset_states()
    keep("stateful", model.predict(x[:1] / 9), *carried)

    normalized = L.BatchNormalization(trainable=False, input_shape=(3,))
    model = fixed(Sequential([normalized, L.Dense(1)]))
    model.compile("sgd", "mse")
    keep("frozen", model.train_on_batch(x[0], np.ones(5)), *normalized.get_weights())


def training():
    x, y = drawn(10, 3), drawn(10, 1) > 0
    model = fixed(Sequential([L.Dense(1, activation="sigmoid", input_dim=3)]))
    model.compile(keras.optimizers.SGD(lr=0.5), "binary_crossentropy", ["accuracy"])
    losses = []
    watch = keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: losses.append(logs["loss"]))
    history = model.fit(x, y, 4, callbacks=[watch], shuffle=False, verbose=0).history
    keep("batch losses", losses, history["loss"])
    keep("acc", "acc" in history, model.metrics_names == ["loss", "acc"])
    keep("zero weights", model.evaluate(x, y, 10, 0, np.arange(10.0) % 3)[0])

    shared = keras.optimizers.Adam(0.1, 0.5)
    critic, maker = (fixed(Sequential([L.Dense(n, input_dim=3)])) for n in (1, 3))
    critic.compile(shared, "mse")
    critic.trainable = False
    noise = L.Input((3,))
    stacked = keras.models.Model(noise, critic(maker(noise)))
    stacked.compile(shared, "mse")
    for _ in range(3):
        critic.train_on_batch(x, y)
        stacked.train_on_batch(x, 1 - y)
    keep("gan", *critic.get_weights(), *maker.get_weights())


FUNCTIONS = [
    lambda x: K.batch_dot(x, K.permute_dimensions(x, (0, 2, 1))),
    lambda x: K.batch_dot(x[:, 0], x[:, 1], axes=1) + K.batch_dot(x, x[:, 0], axes=[2, 1]),
    lambda x: K.dot(x, K.constant(drawn(3, 2))) + K.std(x, axis=[1, 2], keepdims=True),
    lambda x: K.concatenate([K.sqrt(x), K.clip(x, -0.2, None), K.relu(x, 0.1, 0.5), K.elu(x)]),
    lambda x: K.switch(K.greater(x[:, 0, 0], 0), K.cumsum(x, 1), K.reverse(x, 2)),
    lambda x: K.l2_normalize(K.repeat(K.batch_flatten(x), 2), -1),
    lambda x: K.one_hot(K.argmax(x), 3) * K.softmax(x) + K.expand_dims(K.max(x, 2)),
    lambda x: K.temporal_padding(K.tile(K.repeat_elements(x, 2, 1), [1, 1, 2])),
    lambda x: K.categorical_crossentropy(K.abs(x), K.softmax(x)),
    lambda x: K.binary_crossentropy(K.cast(x > 0, "float32"), K.hard_sigmoid(x)),
]


def backend():
    x = L.Input((2, 3))
    outputs = [L.Lambda(function)(x) for function in FUNCTIONS]
    for number, value in enumerate(K.function([x], outputs)([drawn(2, 2, 3)])):
        keep(f"backend {number}", value.shape, value)


for part in (optimizers, layers, training, *[backend] * (ERA == "keras2")):
    part()
print("{\n" + ",\n".join(f"{json.dumps(key)}: {value}" for key, value in results.items()) + "\n}")
