"""All that hasten has made, by Google's account as well as by the leases here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hasten.base.errors import HastenError
from hasten.remote.catalog import Kind
from hasten.remote.gcp.api import Account, Api
from hasten.remote.gcp.deletion import delete
from hasten.remote.gcp.errors import Refusal
from hasten.remote.gcp.instances import Instances
from hasten.remote.gcp.queued import QueuedResources
from hasten.remote.gcp.route import Route, Sighting
from hasten.remote.lease import Lease, owner
from hasten.remote.surroundings import Clock


def route_for(kind: Kind, api: Api) -> Route:
    return Instances(api) if kind.machine_type else QueuedResources(api)


@dataclass
class Holding:
    """A machine, a lease, or both. With no `seen`, Google showed none for the lease."""

    name: str
    project: str
    route: Route
    seen: Sighting | None = None
    lease: Lease | None = None
    is_unknown: bool = False

    @property
    def owner(self) -> str:
        return self.seen.labels.get("hasten-owner", "") if self.seen else owner()

    @property
    def is_mine(self) -> bool:
        return self.lease is not None or self.owner == owner()

    def cost(self, now: float) -> float | None:
        if (seen := self.seen) is None:
            # One that was last seen waiting may have run since.
            is_known = self.lease and (not self.lease.current or self.lease.current.started)
            return self.lease.cost(now) if self.lease and is_known else None
        earlier = seen.labels.get("hasten-earlier-cents", "")
        if seen.hourly is None or not earlier.isdecimal():
            return None
        if seen.started is None and self.lease:
            return self.lease.cost(now)
        seconds = 0 if seen.started is None else max(0, (seen.stopped or now) - seen.started)
        return int(earlier) / 100 + seen.hourly * seconds / 3600

    def remove(self, clock: Clock) -> None:
        """Raises unless Google confirms that nothing is left."""
        if self.seen:
            delete(self.route, self.seen.name, self.seen.zone, clock)
        if self.lease is None:
            return
        if (machine := self.lease.current) and not (self.seen and self.seen.name == machine.name):
            delete(self.route, machine.name, machine.zone, clock, not machine.is_answered)
        if lock := self.lease.hold():
            self.lease.forget()
            lock.release()
        elif self.seen is None:
            raise HastenError("A hasten here is still looking for a machine. Stop it with Ctrl-C.")


@dataclass
class Inventory:
    """`gaps` says where it could not look."""

    projects: Sequence[str]
    holdings: list[Holding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    @staticmethod
    def take(account: Account, projects: Sequence[str], leases: Sequence[Lease]) -> "Inventory":
        inventory = Inventory(projects)
        for project in projects:
            api, off = Api(account, project), list[Refusal]()
            here = [lease for lease in leases if lease.project == project]
            for route in (Instances(api), QueuedResources(api)):
                is_compute = isinstance(route, Instances)
                own = [each for each in here if bool(each.plan.kind.machine_type) == is_compute]
                inventory._sweep(project, route, own, off)
        return inventory

    def _sweep(self, project: str, route: Route, leases: list[Lease], off: list[Refusal]) -> None:
        by_name, found = {lease.name: lease for lease in leases}, set()
        unreachable, gaps_before = list[str](), len(self.gaps)
        try:
            for seen in route.sweep(unreachable):
                if name := seen.lease:
                    found.add(name)
                    self.holdings.append(Holding(name, project, route, seen, by_name.get(name)))
        except HastenError as error:
            # Most projects use only one API. With both off, the project is more likely wrong.
            if isinstance(error, Refusal) and error.is_disabled and not (leases or off):
                off.append(error)
            else:
                self.gaps.append(f"Could not look everywhere in {project}. {error}")
        if unreachable:
            places = ", ".join(sorted({place.rpartition("/")[2] for place in unreachable}))
            self.gaps.append(f"In {project}, no answer came from {places}. Try again later.")
        is_unknown = len(self.gaps) > gaps_before
        for name in sorted(by_name.keys() - found):
            self.holdings.append(Holding(name, project, route, None, by_name[name], is_unknown))

    def take_down(self, names: Sequence[str], clock: Clock, say: Callable[[str], None]) -> bool:
        """Those named, or else all the user's own. Returns whether all of those are gone."""
        is_whole, unmet = True, set(names)
        for holding in self.holdings:
            own_names = {holding.name, holding.seen.name if holding.seen else holding.name}
            unmet -= own_names
            if own_names.intersection(names) or (not names and holding.is_mine):
                say(f"Deleting {holding.name} in {holding.project}.")
                try:
                    holding.remove(clock)
                    say(f"Google confirms that {holding.name} is gone.")
                except HastenError as error:
                    is_whole = False
                    say(f"COULD NOT CONFIRM that {holding.name} is gone. {error}")
            elif not names:
                say(f"Left {holding.name}, which {holding.owner} rented. Name it to delete it.")
        for name in sorted(unmet):
            say(f"Found no {name!r} that hasten made. `hasten cloud list` shows the names.")
        return is_whole and not unmet and bool(names or not self.gaps)
