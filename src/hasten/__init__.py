"""Trains an unchanged Keras script as fast as the hardware at hand allows."""

import sys
from pathlib import Path

from hasten.base.errors import HastenError

__all__ = ["HastenError", "install"]


def install() -> None:
    """Speed up Keras in this process, as `hasten run` does. Call it before `import keras`.

    `HASTEN_DEVICE` chooses the device. Under `hasten run`, or a second time, it does nothing.
    """
    from hasten.base.settings import Settings
    from hasten.launch.process import take_part

    file = getattr(sys.modules.get("__main__"), "__file__", None)
    take_part(Settings.choose(), file and Path(file).absolute())


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext hasten`."""
    from hasten.launch.extension import load

    load(shell)
