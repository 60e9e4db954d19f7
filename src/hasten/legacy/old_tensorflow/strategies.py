"""Distribution strategies. Scripts size their batch by the replicas, so those stay as they were."""

import contextlib
import re
from typing import Any

from hasten.legacy import packages
from hasten.legacy.old_tensorflow.tpu import CORES
from hasten.legacy.packages import keras
from hasten.legacy.reading import traits
from hasten.legacy.record import TieError, note, script


class Strategy:
    """For `fit`, whose batch is the global one however many replicas there are."""

    def __init__(self, replicas: int) -> None:
        self.num_replicas_in_sync = replicas

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(self)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TieError.here("tensorflow", f"the strategy's {name}")


def _real() -> Any:
    """`tf.distribute`, if Keras runs on TensorFlow."""
    is_used = keras.backend.backend() == "tensorflow"
    return packages.required("tensorflow", "a strategy").distribute if is_used else None


def split_processor() -> None:
    """A loop of the script's scales its loss for eight replicas, so it has to have eight.

    TensorFlow allows this only before its first operation.
    """
    if {traits.TPU_STRATEGY, traits.REPLICA_LOOP} <= script.traits and _real():
        config = packages.required("tensorflow", "a strategy").config
        parts = [config.LogicalDeviceConfiguration()] * CORES
        with contextlib.suppress(RuntimeError):
            config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)


class TPUStrategy(Strategy):
    def __new__(cls, *_: Any, **__: Any) -> Any:
        note(f"TPUStrategy counts {CORES} replicas, and trains on the hardware here")
        if distribute := _real():
            config = packages.required("tensorflow", "a strategy").config
            if len(parts := config.list_logical_devices("CPU")) == CORES:
                mirrored = distribute.MirroredStrategy([each.name for each in parts])
                mirrored.experimental_run_v2 = mirrored.run
                return mirrored
        return super().__new__(cls)

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(CORES)


# Where Keras runs on TensorFlow, the script gets TensorFlow's own in place of these three.
class MirroredStrategy(Strategy):
    def __init__(self, devices: Any = None, *_: Any, num_gpus: int = 1, **__: Any) -> None:
        replicas = len(devices) if devices else num_gpus
        note(f"MirroredStrategy trains on the hardware here, with num_replicas_in_sync={replicas}")
        super().__init__(replicas)


class OneDeviceStrategy(Strategy):
    def __init__(self, device: str) -> None:
        super().__init__(1)


def get_strategy() -> Strategy:
    return Strategy(1)


def device(device_name: Any) -> Any:
    is_remote = re.search("tpu|job:(?!localhost)", str(device_name), re.IGNORECASE)
    if not is_remote and (_real() or traits.GRAPH in script.traits):
        return packages.required("tensorflow", "tf.device").compat.v1.device(device_name)
    note("tf.device is ignored")
    return contextlib.nullcontext()
