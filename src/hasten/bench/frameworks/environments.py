"""Each old framework's own pinned environment, built in the cache when it is first wanted."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from hasten.base.errors import HastenError
from hasten.hardware.tools import run_tool

_BUILD_S = 1800


@dataclass(frozen=True)
class Environment:
    """`programs` come from conda-forge, and `links` are old names of libraries with their new."""

    name: str
    python: str
    packages: tuple[str, ...]
    programs: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()

    def ready_in(self, parent: Path, tell: Callable[[str], None]) -> Path:
        """The mark is written last, so a build that was cut short is made again."""
        folder = parent / self.name
        mark = folder / "built-from.txt"
        with filelock.FileLock(parent / f"{self.name}.lock"):
            if mark.exists() and mark.read_text() == repr(self):
                return folder
            commands = self._commands(folder)
            tell(f"building {folder}, once. The budget starts afterwards")
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands:
                checked(list(map(str, command)), f"not installed: {Path(command[0]).name}")
            for old, new in self.links:
                (folder / "lib" / old).symlink_to(new)
            mark.write_text(repr(self))
        return folder

    def _commands(self, folder: Path) -> list[Sequence[str | Path]]:
        python = folder / "bin/python"
        if micromamba := shutil.which("micromamba"):
            create = [micromamba, "create", "-y", "--override-channels", "-c", "conda-forge"]
            return [
                [*create, "-p", str(folder), f"python={self.python}", "pip", *self.programs],
                [python, "-I", "-m", "pip", "install", *self.packages],
            ]
        has_python = tuple(map(int, self.python.split("."))) >= (3, 8)  # uv has none older.
        if not self.programs and has_python and (uv := shutil.which("uv")):
            return [
                [uv, "venv", "--no-project", "--python", self.python, folder],
                [uv, "pip", "install", "--python", python, "setuptools<76", *self.packages],
            ]
        raise HastenError("not installed: install micromamba, with which hasten builds it")


def checked(command: Sequence[str], doing: str, variables: dict[str, str] | None = None) -> str:
    outcome = run_tool(command, _BUILD_S, {"PYTHONPATH": "", **(variables or {})})
    if outcome.status != 0:
        raise HastenError(f"{doing} {outcome.failure}")
    return outcome.output


# iDeep, Chainer's fast kernels for a processor, was never built for a Python after 3.7.
CHAINER = Environment(
    "chainer",
    "3.7",
    ("chainer==7.8.1", "ideep4py==2.0.0.post3", "numpy==1.21.6", "setuptools==59.8.0"),
    programs=("mpi4py=3.1.3", "mpich=4.3"),
)
MXNET = Environment("mxnet", "3.8", ("mxnet==1.9.1", "numpy==1.23.5"))
# It was built for Open MPI 1.10, and 3.1 is the oldest that conda-forge has.
CNTK = Environment(
    "cntk",
    "3.6",
    ("cntk==2.7", "numpy==1.19.5", "scipy==1.5.4"),
    programs=("openmpi=3.1",),
    links=(("libmpi.so.12", "libmpi.so.40"), ("libmpi_cxx.so.1", "libmpi_cxx.so.40")),
)
PADDLE = Environment("paddle", "3.11", ("paddlepaddle==3.3.1", "numpy==2.4.6"))
PLAIDML = Environment(
    "plaidml", "3.7", ("plaidml-keras==0.7.0", "keras==2.2.4", "h5py==2.10.0", "numpy==1.21.6")
)
