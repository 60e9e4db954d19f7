"""How each framework starts a runner as several workers, all on the loopback interface."""

import socket
from collections.abc import Callable
from pathlib import Path

from hasten.bench.ways import HASTEN_RUN, Launch

_HOST = "127.0.0.1"

# From the command for one process, which starts with its Python, and the number of workers.
Launcher = Callable[[list[str], int], list[Launch]]


def in_one_process(command: list[str], workers: int) -> list[Launch]:
    return [Launch(command)]


def under_hasten(command: list[str], workers: int) -> list[Launch]:
    flags = ["--device", "cpu", "--backend", "jax", "--precision", "float32", "--strict"]
    flags += ["--workers", str(workers)] * (workers > 1)
    return [Launch([*HASTEN_RUN, *flags, *command[1:]])]


def under_mpich(command: list[str], workers: int) -> list[Launch]:
    return _under_mpi(command, workers, f"-launcher fork -iface lo -hosts {_HOST}")


def under_open_mpi(command: list[str], workers: int) -> list[Launch]:
    local = "--mca btl self,vader --mca oob_tcp_if_include lo --mca plm isolated"
    return _under_mpi(
        command, workers, f"--allow-run-as-root --oversubscribe --bind-to none {local}"
    )


def _under_mpi(command: list[str], workers: int, options: str) -> list[Launch]:
    mpiexec = [str(Path(command[0]).with_name("mpiexec")), *options.split(), "-n", str(workers)]
    return [Launch(mpiexec * (workers > 1) + command)]


def by_rank(command: list[str], workers: int) -> list[Launch]:
    """What the launchers of PyTorch and PaddlePaddle would tell each process."""
    if workers == 1:
        return [Launch(command)]
    master, *ports = _free_ports(1 + workers)
    endpoints = [f"{_HOST}:{port}" for port in ports]
    shared = {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "MASTER_ADDR": _HOST,
        "MASTER_PORT": str(master),
        "WORLD_SIZE": str(workers),
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_TRAINERS_NUM": str(workers),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    return [
        Launch(
            command,
            shared | {"RANK": str(n), "PADDLE_TRAINER_ID": str(n), "PADDLE_CURRENT_ENDPOINT": own},
        )
        for n, own in enumerate(endpoints)
    ]


def _free_ports(count: int) -> list[int]:
    servers = [socket.create_server((_HOST, 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports
