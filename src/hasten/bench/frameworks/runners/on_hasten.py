"""The same Keras under `hasten run`. Two workers are `--workers 2`."""

import keras_job

keras_job.fit(keras_job.compiled(), {})
