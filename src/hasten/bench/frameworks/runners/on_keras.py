"""Stock Keras on TensorFlow, its default back end. Two workers are a MirroredStrategy's."""

from job import WORKERS

# isort: split
import keras_job
import tensorflow as tf

strategy = tf.distribute.get_strategy()
if WORKERS > 1:
    parts = [tf.config.LogicalDeviceConfiguration()] * WORKERS
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))

with strategy.scope():
    model = keras_job.compiled()
keras_job.fit(model, {})
