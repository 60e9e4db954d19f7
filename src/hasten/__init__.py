"""Trains an unchanged Keras script as fast as the hardware at hand allows."""

from hasten.base.errors import HastenError

__all__ = ["HastenError", "install"]


def install() -> None:
    """Speed up Keras in this process, as `hasten run` does. Call it before `import keras`.

    `HASTEN_DEVICE` chooses the device. Under `hasten run`, or a second time, it does nothing.
    """
    from hasten.base.settings import Settings
    from hasten.launch.process import take_part

    take_part(Settings.choose())
