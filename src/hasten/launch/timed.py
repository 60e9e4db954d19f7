"""Turns a run into one row of `hasten bench`, if that is what started it."""

import json
import os
import random
from typing import Any

from hasten.base.settings import Settings
from hasten.base.timing import VARIABLE, Order
from hasten.launch.imports import around_import
from hasten.training.journal import Journal


def obey_bench(settings: Settings, journal: Journal) -> None:
    """Call it before Keras gets any other hook, so that this one sees calls as translated."""
    if VARIABLE not in os.environ:
        return
    order = Order(**json.loads(os.environ[VARIABLE]))

    def after_keras(keras: Any) -> None:
        if hasattr(keras, "Model"):
            from hasten.training.timed.fit import time_first_fit

            time_first_fit(order, settings, journal)

    # A script that sets no seed must still make the same data and masks in each row.
    random.seed(0)
    around_import("numpy.random", lambda module: module.seed(0))
    around_import("keras", after_keras)
