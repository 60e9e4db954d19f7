"""The names that `--device`, `HASTEN_DEVICE` and the settings file take."""

import re

_NAME = re.compile(r"auto|cpu|xla|tpu|mps|(cuda|rocm|xpu|opencl|metal)(:(0|[1-9][0-9]*))?")
KNOWN = "auto, cpu, xla or a name from `hasten devices`"


def device_name(text: str) -> str | None:
    """None if no machine has a device of that name."""
    name = text.strip().lower()
    return name if _NAME.fullmatch(name) else None


def family_of(name: str) -> str:
    return name.partition(":")[0]
