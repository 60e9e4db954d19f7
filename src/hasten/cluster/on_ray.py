"""Runs the workers on an existing Ray cluster. Ray places them, and an actor starts each."""

import collections
import contextlib
import dataclasses
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hasten.base.errors import HastenError
from hasten.base.seat import Seat
from hasten.cluster import travel
from hasten.cluster.child import Child
from hasten.cluster.output import show_here
from hasten.cluster.status import Status
from hasten.cluster.supervisor import Orders, Supervisor

_PLACING_S = 120.0
_ANSWER_S = 15.0
_FETCH_EVERY_S = 2.0
_ACCELERATORS = ("GPU", "TPU")


@dataclass(frozen=True)
class Luggage:
    """`folders` travel, and `outputs` are other places that files may come home to.

    `words` makes the workers' command, given the function that finds a path's copy.
    """

    folders: Sequence[Path]
    outputs: Sequence[Path]
    words: Callable[[Callable[[Path], Path]], list[str]]


def run_on_ray(orders: Orders, address: str, count: int | None, luggage: Luggage) -> int:
    """Without a `count`, each node gets one worker."""
    supervisor, parcel = Supervisor(orders), travel.pack(luggage.folders)
    ray = _connect(address)
    posts: list[_Post] = []
    try:
        places = _places(ray.nodes(), count)
        stored = ray.put(parcel)
        for node, resources in places:
            pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
            actor = ray.remote(_Attendant).options(scheduling_strategy=pinned, **resources)
            posts.append(_Post(ray, actor.remote(stored), orders, luggage))
        hosts = [post.settle() for post in posts]
        seats = [
            Seat(rank, len(hosts), hosts[:rank].count(host), hosts.count(host), owns_devices=True)
            for rank, host in enumerate(hosts)
        ]
        first = "127.0.0.1" if len(set(hosts)) == 1 else posts[0].ask("address")
        return supervisor.run(posts, seats, first)
    finally:
        if posts:
            posts[0].fetch("/")
        for post in posts:
            post.ask("leave")
        ray.shutdown()


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise HastenError("--ray needs Ray. Run `pip install 'hasten[ray]'`.") from None
    advice = "Give the address that `ray start --head` printed, or `auto` on one of its nodes."
    try:
        if address != "auto":  # Ray would go on trying for minutes, or start a cluster itself.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), _ANSWER_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        why = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise HastenError(f"Cannot reach a Ray cluster at {address!r}: {why}. {advice}") from None
    return ray


def _places(nodes: list[dict[str, Any]], count: int | None) -> list[tuple[str, dict[str, Any]]]:
    """For each worker, a node and its share of that node. Accelerators come before processors."""
    alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
    kind = next((k for k in _ACCELERATORS if any(k in each for each in alive.values())), "CPU")
    room = {node: int(has[kind]) for node, has in alive.items() if has.get(kind, 0) >= 1}
    slots = [n for turn in range(max(room.values(), default=0)) for n in room if room[n] > turn]
    if len(slots) < (count or 1):
        raise HastenError(
            f"The Ray cluster has {len(slots)} {kind}s, too few for {count or 1} workers. "
            "Add nodes, or pass a smaller --workers."
        )
    places = []
    for node, workers in collections.Counter(slots[: count or len(room)]).items():
        share = {name: alive[node].get(name, 0) // workers for name in ("CPU", *_ACCELERATORS)}
        tpus = {"TPU": share["TPU"]} if share["TPU"] else {}
        resources = {"num_cpus": share["CPU"], "num_gpus": share["GPU"], "resources": tpus}
        places += [(node, resources)] * workers
    return places


class _Attendant:
    """The actor. When the driver dies Ray ends it, and its worker then ends itself."""

    def __init__(self, parcel: bytes) -> None:
        self._copy = travel.Copy(parcel)
        self._output: collections.deque[tuple[int, bytes]] = collections.deque()

    def place(self) -> tuple[str, Path]:
        return socket.gethostname(), self._copy.root

    def address(self) -> str:
        import ray

        return str(ray.util.get_node_ip_address())

    def prepare(self, words: list[str], folder: str, outputs: list[str]) -> None:
        for each in (folder, *outputs):
            self._copy.here(each).mkdir(parents=True, exist_ok=True)
        self._child = Child(
            words,
            str(self._copy.here(folder)),
            show=lambda *written: self._output.append(written),
            stdin=lambda _: os.open(os.devnull, os.O_RDONLY),
        )

    def do(self, name: str, *arguments: Any) -> tuple[Any, list[tuple[int, bytes]]]:
        """What the child answers, and what it has printed meanwhile."""
        answer = getattr(self._child, name)(*arguments)
        return answer, [self._output.popleft() for _ in range(len(self._output))]

    def changes(self, under: str) -> travel.Changes:
        return self._copy.changes(under)

    def leave(self) -> None:
        self._copy.remove()


class _Post:
    def __init__(self, ray: Any, actor: Any, orders: Orders, luggage: Luggage) -> None:
        self._ray, self._actor, self._orders, self._luggage = ray, actor, orders, luggage
        self._last, self._is_first, self._fetched = Status(is_lost=True), False, 0.0

    def settle(self) -> str:
        """Returns its host's name."""
        try:
            host, root = self._ray.get(self._actor.place.remote(), timeout=_PLACING_S)
        except self._ray.exceptions.GetTimeoutError:
            raise HastenError(
                f"Ray found no room for a worker within {_PLACING_S:.0f} s. "
                "See with `ray status` what is using the cluster."
            ) from None
        except self._ray.exceptions.RayError as error:
            why = str(error).strip().rpartition("\n")[2]
            raise HastenError(
                f"A Ray node could not start a worker ({why}). Install this hasten on every node."
            ) from None
        self._last, luggage = Status(host), self._luggage
        words = luggage.words(lambda path: root / path.relative_to("/"))
        folders = [*luggage.folders, *(path.parent for path in luggage.outputs)]
        self.ask("prepare", words, str(Path.cwd()), list(map(str, folders)))
        return str(host)

    def ask(self, name: str, *arguments: Any, seconds: float | None = _ANSWER_S) -> Any:
        try:
            if not self._last.is_lost:
                return self._ray.get(getattr(self._actor, name).remote(*arguments), timeout=seconds)
        except self._ray.exceptions.RayError:
            self._last = dataclasses.replace(self._last, is_lost=True)
        return None

    def _do(self, name: str, *arguments: Any) -> Any:
        answer, output = self.ask("do", name, *arguments) or (None, [])
        with contextlib.suppress(OSError):
            for stream, data in output:
                show_here(stream, data)
        return answer

    def fetch(self, under: str) -> None:
        checkpoints = self._orders.checkpoints.path if self._orders.checkpoints else None
        allowed = [Path.cwd(), *self._luggage.folders, *self._luggage.outputs]
        changes = self.ask("changes", under, seconds=None) or {}
        self._orders.say(travel.land(changes, allowed, checkpoints))

    def start(self, seat: Seat) -> None:
        self._is_first = not seat.rank
        self._do("start", seat)

    def status(self) -> Status:
        self._last = self._do("status") or self._last
        checkpoints, now = self._orders.checkpoints, time.monotonic()
        if checkpoints and self._is_first and now - self._fetched > _FETCH_EVERY_S:
            self.fetch(str(checkpoints.path))
            self._fetched = time.monotonic()
        return self._last

    def signal(self, number: int) -> None:
        self._do("signal", number)

    def kill(self) -> None:
        self._do("kill")

    def free_port(self) -> int:
        return int(self._do("free_port") or 0)
