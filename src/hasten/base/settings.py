"""What the user asked for."""

import os
from dataclasses import dataclass

from hasten.base.errors import HastenError

DEVICES = ("auto", "cpu", "xla")
INSTRUCTION_SETS = ("avx512", "avx2")


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    strict: bool = False
    isa: str | None = None

    @staticmethod
    def choose(device: str | None = None, strict: bool = False) -> "Settings":
        """From flags, and from the environment where they are silent."""
        source = "--device" if device is not None else "HASTEN_DEVICE"
        if device is None:
            device = os.environ.get("HASTEN_DEVICE") or "auto"
        isa = os.environ.get("HASTEN_ISA")
        return Settings(
            _one_of(DEVICES, device, source),
            strict,
            _one_of(INSTRUCTION_SETS, isa, "HASTEN_ISA") if isa else None,
        )


def _one_of(known: tuple[str, ...], value: str, source: str) -> str:
    if (name := value.strip().lower()) not in known:
        raise HastenError(
            f"{source} is {value!r}, which hasten does not know. "
            f"Use {', '.join(known[:-1])} or {known[-1]}, or leave it out."
        )
    return name
