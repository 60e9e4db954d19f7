"""Keras 2.2.4 on PlaidML, through OpenCL. It drives one device, and has no second worker."""

import keras_job
import plaidml

versions = {"plaidml": plaidml.__version__, "keras under plaidml": keras_job.keras.__version__}
keras_job.fit(keras_job.compiled(), versions)
