"""Gets the machine of a lease, holds Google to its deadline, and gives it back."""

import contextlib

from hasten.base.errors import HastenError
from hasten.remote.catalog import FLEX_START
from hasten.remote.gcp.deletion import delete
from hasten.remote.gcp.errors import NoRoom, Refusal
from hasten.remote.gcp.route import Route, Sighting, State
from hasten.remote.lease import Lease, Machine
from hasten.remote.plan import SLACK
from hasten.remote.surroundings import Clock, Terminal, moment_text

_POLL_SECONDS = 5
# How long one zone may take: to start a machine, and in the queue for flex-start.
_PATIENCE, _FLEX_PATIENCE = 900, 3600
# Less than this is too little to start and install.
LEAST_SECONDS = 180


class Rental:
    def __init__(self, lease: Lease, route: Route, clock: Clock, terminal: Terminal) -> None:
        self.lease, self.route, self._clock, self._say = lease, route, clock, terminal.say

    def seconds_left(self) -> float:
        lease = self.lease
        return lease.plan.seconds if lease.deadline is None else lease.deadline - self._clock.now()

    def acquire(self, public_key: str) -> Sighting:
        """A running machine: that of the lease, or else one from the first zone that has room."""
        lease, causes = self.lease, []
        if lease.deadline is None and lease.plan.mode != FLEX_START:
            lease.deadline = int(self._clock.now()) + lease.plan.seconds - SLACK
        for zone in [None] * (lease.current is not None) + list(lease.plan.zones):
            if zone and self.seconds_left() < LEAST_SECONDS:
                causes.append("The time ran out.")
                break
            try:
                return self._await(None if zone is None else self._ask(zone, public_key))
            except (NoRoom, Refusal) as error:
                if isinstance(error, Refusal) and not error.is_no_room:
                    raise
                assert lease.current is not None
                cause = str(error)
                if isinstance(error, Refusal) and not error.is_quota:
                    cause = f"{error.message}."
                self._say(f"No {lease.plan.type} in {lease.current.zone}. {cause}")
                causes.append(cause)
            # Whatever Google said, a second machine is asked for only once the first is gone.
            self.release()
        raise NoRoom(causes[-1])

    def release(self) -> None:
        """Raises unless Google confirms that nothing is left."""
        if (machine := self.lease.current) is None:
            return
        delete(self.route, machine.name, machine.zone, self._clock, not machine.is_answered)
        machine.gone = self._clock.now()
        self._note()

    def _ask(self, zone: str, public_key: str) -> str:
        lease = self.lease
        machine = Machine(f"{lease.name}-{len(lease.machines) + 1}", zone, self._clock.now())
        lease.machines.append(machine)
        lease.save()
        self._say(f"Asking for {machine.name} in {zone}.")
        try:
            operation = self.route.ask(lease, machine, public_key, self._patience())
        except Refusal as refusal:
            machine.is_answered = True
            if refusal.status == 409:  # An earlier try got through, and only its reply was lost.
                return ""
            raise
        machine.is_answered = True
        self._note()
        return operation

    def _patience(self) -> int:
        if self.lease.plan.mode == FLEX_START:
            return _FLEX_PATIENCE
        return int(min(_PATIENCE, self.seconds_left()))

    def _await(self, operation: str | None) -> Sighting:
        machine = self.lease.current
        assert machine is not None
        give_up_at = self._clock.now() + self._patience()
        while self._clock.now() < give_up_at:
            if operation and self.route.is_done(operation, machine.zone):
                operation = None
            if seen := self.route.look(machine.name, machine.zone):
                machine.started = machine.started or seen.started
                self._check_deadline(seen)
                if (
                    seen.state == State.RUNNING
                    and len(seen.addresses) == self.lease.plan.kind.hosts
                ):
                    return self._running(seen)
            # An operation that is still going will give the better reason.
            if not operation and (seen is None or seen.state == State.ENDED):
                raise NoRoom((seen and seen.failure) or "Google ended the request.")
            self._clock.sleep(_POLL_SECONDS)
        raise NoRoom("It did not start in time. A request that lacks quota may wait for ever.")

    def _running(self, seen: Sighting) -> Sighting:
        lease = self.lease
        if lease.deadline is None:
            assert seen.started is not None and seen.lasts is not None
            lease.deadline = seen.started + seen.lasts
        self._note()
        who = "Google confirms that it will delete it" if lease.plan.is_enforced else "It should go"
        self._say(f"{seen.name} is running. {who} at {moment_text(lease.deadline)}.")
        return seen

    def _check_deadline(self, seen: Sighting) -> None:
        plan = self.lease.plan
        if seen.lease != self.lease.name:
            raise HastenError(f"{seen.name} is not the machine that was asked for. Try again.")
        if not plan.is_enforced:
            return
        # By Google's clock alone, since this computer's may be wrong.
        lasts = seen.lasts if plan.mode == FLEX_START else seen.ends and seen.ends - seen.created
        if not lasts:
            raise HastenError(
                f"Google did not record the deadline of {seen.name}, so it cannot be kept. "
                "Try another type, or another of on demand, --spot and --flex-start."
            )
        if lasts > plan.seconds - SLACK / 2:
            raise HastenError(
                f"The deadline that Google holds for {seen.name} is later than the one agreed. "
                "Set this computer's clock right, and try again."
            )

    def _note(self) -> None:
        """Only the record before a request is essential. A full disk must not stop a deletion."""
        with contextlib.suppress(HastenError):
            self.lease.save()
