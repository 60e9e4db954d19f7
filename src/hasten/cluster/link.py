"""Joins the launchers that a scheduler has started. The first supervises every worker."""

import contextlib
import dataclasses
import json
import os
import socket
import time
from typing import Any

from hasten.base.errors import HastenError
from hasten.base.seat import Seat
from hasten.cluster.child import Child
from hasten.cluster.jobs import Job
from hasten.cluster.status import Post, Status
from hasten.cluster.supervisor import Orders, Supervisor, when_told_to_stop

_JOIN_S = 300.0
_ANSWER_S = 12.0


def run_in_job(orders: Orders, job: Job) -> int:
    host, port = job.address(os.environ)
    if job.seat.rank:
        return _obey(_connect(job, host, port), Child(orders.words))
    others, code = _gather(job, host, port), 2
    try:
        posts: list[Post] = [Child(orders.words), *others]
        seats = [job.seat, *(other.seat for other in others)]
        code = Supervisor(orders).run(posts, seats, f"[{host}]" if ":" in host else host)
        return code
    finally:
        for other in others:
            other.finish(code)


class _Line:
    """JSON, a message a line. Raises `OSError` or `ValueError` once the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.connection, self._file = connection, connection.makefile("rb")

    def send(self, *message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float) -> Any:
        self.connection.settimeout(seconds)
        return json.loads(self._file.readline(2**20))


class _Distant:
    """A worker under another launcher."""

    def __init__(self, line: _Line, seat: Seat) -> None:
        self._line, self.seat = line, seat
        self._last = Status()

    def _ask(self, *request: Any) -> Any:
        try:
            if not self._last.is_lost:
                self._line.send(*request)
                return self._line.receive(_ANSWER_S)[0]
        except (OSError, ValueError):
            self._last = dataclasses.replace(self._last, is_lost=True)
        return None

    def start(self, seat: Seat) -> None:
        self._ask("start", dataclasses.asdict(seat))

    def status(self) -> Status:
        if fields := self._ask("status"):
            self._last = Status.from_json(fields)
        return self._last

    def signal(self, number: int) -> None:
        self._ask("signal", number)

    def kill(self) -> None:
        self._ask("kill")

    def free_port(self) -> int:
        raise NotImplementedError("Worker 0 is on the supervisor's own host.")

    def finish(self, code: int) -> None:
        with contextlib.suppress(OSError):
            self._line.send("finish", code)


def _gather(job: Job, host: str, port: int) -> list[_Distant]:
    is_local = job.seat.local_count == job.seat.count or host in ("127.0.0.1", "localhost")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server = socket.create_server((host if is_local else "", port), family=family)
    except OSError as error:
        raise HastenError(
            f"Cannot listen for the other workers on port {port}: {os.strerror(error.errno or 0)}. "
            "Set JAX_COORDINATOR_ADDRESS=HOST:PORT for all workers, with a free port."
        ) from None
    others: dict[int, _Distant] = {}
    deadline = time.monotonic() + _JOIN_S
    with server:
        server.settimeout(1)
        while missing := sorted(set(range(1, job.seat.count)) - set(others)):
            if time.monotonic() > deadline:
                raise HastenError(
                    f"Worker {missing[0]} did not join within {_JOIN_S:.0f} s. Check that "
                    f"{job.scheduler} runs this command for each, and that all reach {host}:{port}."
                )
            with contextlib.suppress(OSError, ValueError, TypeError):  # Anything may connect.
                line = _Line(server.accept()[0])
                name, fields = line.receive(_ANSWER_S)
                if name == job.name and (seat := Seat(**fields)).rank in missing:
                    others[seat.rank] = _Distant(line, seat)
    return [others[rank] for rank in sorted(others)]


def _connect(job: Job, host: str, port: int) -> _Line:
    deadline = time.monotonic() + _JOIN_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            line = _Line(socket.create_connection((host, port), _ANSWER_S))
            line.send(job.name, dataclasses.asdict(job.seat))
            return line
        time.sleep(0.1)
    raise HastenError(
        f"Worker {job.seat.rank} found no worker 0 at {host}:{port} within {_JOIN_S:.0f} s. "
        "If it is elsewhere, set JAX_COORDINATOR_ADDRESS=HOST:PORT for all workers."
    )


def _obey(line: _Line, child: Child) -> int:
    seconds = _JOIN_S
    try:
        while True:
            request, *details = line.receive(seconds)
            seconds = 2 * _ANSWER_S
            if request == "finish":
                return int(details[0])
            line.send(_carry_out(child, request, *details))
    except (OSError, ValueError):
        child.kill()
        raise HastenError("Worker 0 was lost, with its host or its launcher.") from None


def _carry_out(child: Child, request: str, detail: Any = None) -> Any:
    if request == "status":
        return dataclasses.asdict(child.status())
    if request == "start":
        child.start(Seat(**detail))
        when_told_to_stop(child.signal)
    elif request == "signal":
        child.signal(detail)
    else:
        child.kill()
    return None
