"""Plain TensorFlow, as one graph with no Keras. Two workers are a MirroredStrategy's replicas."""

import job
from job import WORKERS

# isort: split
import tensorflow as tf

strategy = tf.distribute.get_strategy()
if WORKERS > 1:
    parts = [tf.config.LogicalDeviceConfiguration()] * WORKERS
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))

with strategy.scope():
    described = job.layers(channels_first=False)
    layers = [(rate, stride, tf.Variable(k), tf.Variable(b)) for rate, stride, k, b in described]
    optimizer = tf.compat.v1.train.AdamOptimizer(job.RATE, epsilon=job.EPSILON)
weights = [weight for layer in layers for weight in layer[2:]]


def loss_of(x, y, training):
    for rate, stride, kernel, bias in layers:
        x = tf.nn.dropout(x, rate) if rate and training else x
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "SAME"), bias))
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, tf.reduce_mean(x, (1, 2)))
    return tf.reduce_sum(losses) / job.BATCH


def step(x, y):
    with tf.GradientTape() as tape:
        loss = loss_of(x, y, training=True)
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return loss


@tf.function
def update(batch):
    return strategy.reduce("sum", strategy.run(step, batch), None)


batch = job.batch(channels_first=False)
first_loss = loss_of(*batch, training=False)
if WORKERS > 1:
    batch = next(
        iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch)))
    )
job.Stopwatch(first_loss, {}).run(lambda: float(update(batch)))
