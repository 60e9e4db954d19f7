"""What the user asked for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hasten.base.errors import HastenError

DEVICES = ("auto", "cpu", "xla")
BACKENDS = ("jax", "tensorflow", "torch")
ERAS = ("keras2", "tf1", "tf1.15", "tf2", "keras3")
INSTRUCTION_SETS = ("avx512", "avx2")


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    strict: bool = False
    isa: str | None = None
    backend: str | None = None
    era: str | None = None
    data_dir: Path | None = None
    precision: str = "float32"
    # The OpenCL and Metal GPUs that `auto` may try, such as `opencl:0`.
    portable_gpus: tuple[str, ...] = ()

    @staticmethod
    def choose(**flags: Any) -> "Settings":
        """From flags, and from the environment where they are silent."""

        def given(name: str) -> tuple[str | None, str]:
            if flags.get(name) is not None:
                return flags[name], f"--{name.replace('_', '-')}"
            variable = f"HASTEN_{name.upper()}"
            return os.environ.get(variable) or None, variable

        return Settings(
            device=_one_of(DEVICES, *given("device")) or "auto",
            strict=bool(flags.get("strict")),
            isa=_one_of(INSTRUCTION_SETS, *given("isa")),
            backend=_one_of(BACKENDS, flags.get("backend"), "--backend"),
            era=_one_of(ERAS, *given("era")),
            data_dir=_folder(*given("data_dir")),
        )


def _folder(value: str | None, source: str) -> Path | None:
    if value is not None and not os.path.isdir(os.path.expanduser(value)):  # noqa: PTH111, PTH112
        raise HastenError(
            f"{source} is {value!r}, which is not a folder. Name the one with the .npz files."
        )
    return None if value is None else Path(value).expanduser().absolute()


def _one_of(known: tuple[str, ...], value: str | None, source: str) -> str | None:
    if value is None:
        return None
    if (name := value.strip().lower()) not in known:
        raise HastenError(
            f"{source} is {value!r}, which hasten does not know. "
            f"Use {', '.join(known[:-1])} or {known[-1]}, or leave it out."
        )
    return name
