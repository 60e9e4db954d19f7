import pytest
from support.sshd import Network

from hasten.remote.surroundings import Clock


@pytest.fixture(autouse=True)
def own_leases(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("config with 100% spaces")
    monkeypatch.setenv("HASTEN_CONFIG_DIR", str(folder))
    return folder / "leases"


@pytest.fixture
def network(tmp_path_factory, monkeypatch):
    network = Network(tmp_path_factory.mktemp("network"))
    monkeypatch.setenv("PATH", network.variables["PATH"])
    yield network
    for box in network.boxes.values():
        box.halt()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    pytest.importorskip("googleapiclient", reason="the `cloud` extra is not installed")
    from support.google_server import Server

    with Server(tmp_path_factory.mktemp("google")) as server:
        yield server
        server.shutdown()


@pytest.fixture
def logged_in(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    yield
    assert not server.google.faults, server.google.faults[0]


@pytest.fixture
def google(server, logged_in, network):
    """On the real clock. Its machines are real SSH servers."""
    from support.google_server import Google

    server.google = Google(Clock(), network)
    return server.google


@pytest.fixture
def new_world(server, logged_in, tmp_path, monkeypatch):
    """Makes a simulation, in place of the last."""
    from support.simulation import PretendedLink, World

    from hasten.remote.gcp.api import Account

    if not hasattr(server, "account"):  # Google's client is slow to build.
        server.account = Account(Clock())
    worlds, request = [], server.account.http.request

    def request_between_ticks(*arguments, **options):
        worlds[-1].tick()
        reply = request(*arguments, **options)
        worlds[-1].tick()
        return reply

    def new_world():
        folder = tmp_path / str(len(worlds))
        monkeypatch.setenv("HASTEN_CONFIG_DIR", str(folder / "config"))
        worlds.append(World(folder, server, server.account))
        return worlds[-1]

    monkeypatch.setattr(server.account.http, "request", request_between_ticks)
    monkeypatch.setattr("hasten.remote.access.SshLink", lambda w: PretendedLink(worlds[-1], w))
    return new_world


@pytest.fixture
def world(new_world):
    return new_world()
