"""Lets the workers compare notes, and hand each other data."""

import contextlib
import ctypes
import functools
import os
import pickle
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hasten.base.errors import HastenError
from hasten.base.seat import Pulse, Seat
from hasten.engines.mesh import Mesh, one_cpu_a_process

OCCASIONS = (
    "training a step",
    "evaluating a batch",
    "predicting a batch",
    "ending a step",
    "ending an epoch",
    "ending a fit",
    "sending data",
)
# The supervisor sees a fault long before JAX would, so JAX's own limits only get in the way.
FOR_EVER_S = 7 * 24 * 3600
_UNTIL_STOPPED_S = 15

_team: "Team | None" = None


def begin(team: "Team") -> None:
    global _team
    _team = team


def team_here() -> "Team | None":
    """Only the main thread's calls come in the same order in every worker."""
    is_main = threading.current_thread() is threading.main_thread()
    return _team if is_main and _team and _team.pid == os.getpid() else None


class Team:
    """`store` is JAX's key-value store. One that `shards_by_hand` reads a part in each worker."""

    def __init__(self, seat: Seat, pulse: Pulse) -> None:
        self.rank, self.count, self.pulse = seat.rank, seat.count, pulse
        self.pid = os.getpid()
        self.store: Any = None
        self.shards_by_hand = False

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self.pulse.meetings, self.pulse.is_waiting = self.pulse.meetings + 1, True
        try:
            with self.leaning_on_others():
                yield
        finally:
            self.pulse.is_waiting = False

    @contextlib.contextmanager
    def leaning_on_others(self) -> Iterator[None]:
        """A broken connection is another worker's fault, and the supervisor is about to name it."""
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "gloo" in str(error).lower() or "nccl" in str(error).lower():
                time.sleep(_UNTIL_STOPPED_S)
            raise

    @functools.cached_property
    def _mesh(self) -> Mesh:
        mesh = Mesh(one_cpu_a_process())
        self.store.wait_at_barrier(
            "hasten", 1000 * FOR_EVER_S
        )  # Gloo waits only 30 s for a connection.
        with _without_output():
            mesh.total(np.zeros((self.count, 2), np.uint32))
        return mesh

    def meet(self, occasion: str, number: int = 0) -> list[int]:
        """Every worker's 32-bit number."""
        notes = np.zeros((self.count, 2), np.uint32)
        notes[self.rank] = OCCASIONS.index(occasion), number
        with self.waiting():
            occasions, numbers = self._mesh.total(notes).T.tolist()
        for rank, other in enumerate(occasions):
            if other != occasions[0]:
                raise HastenError(
                    f"Worker 0 is {OCCASIONS[occasions[0]]} while worker {rank} is "
                    f"{OCCASIONS[other]}. Every worker has to make the same calls to fit, "
                    "evaluate and predict, on data of the same length."
                )
        return list(numbers)

    def from_worker(self, rank: int, content: Any) -> Any:
        """What that worker has passed."""
        data = pickle.dumps(content) if rank == self.rank else b""
        words = self.meet("sending data", -(-len(data) // 4))[rank]
        unit = 2 ** max(10, words.bit_length() - 3)  # Each length is compiled for.
        padded = np.frombuffer(data.ljust(4 * -(-words // unit) * unit, b"\0"), np.uint32)
        with self.leaning_on_others():
            return pickle.loads(self._mesh.total(padded).tobytes())


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """Gloo announces its connections on standard output, which is the script's."""
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        os.close(nowhere)
