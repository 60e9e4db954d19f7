"""Deletes a machine, and believes only Google's word that it is gone."""

from hasten.base.errors import HastenError
from hasten.remote.gcp.errors import NoAnswer, Refusal
from hasten.remote.gcp.route import Route
from hasten.remote.surroundings import Clock

_PATIENCE = 900
_POLL_SECONDS = 10
# How long a request that got no answer may take to show as a machine.
_IN_FLIGHT = 90


def delete(route: Route, name: str, zone: str, clock: Clock, is_in_flight: bool = False) -> None:
    """Returns only once nothing is left. `is_in_flight`: it was asked for, with no answer."""
    started = clock.now()
    absent_until = started + _IN_FLIGHT * is_in_flight
    operation, cause = None, "It is still there."
    while clock.now() - started < _PATIENCE + _IN_FLIGHT:
        try:
            if (seen := route.look(name, zone)) is None:
                if clock.now() >= absent_until:
                    return
            elif seen.lease is None:
                raise HastenError(f"{name} lacks hasten's label, so it is left alone.")
            else:
                absent_until = started
                if operation is None or route.is_done(operation, zone):
                    operation = route.ask_to_delete(name, zone)
        except NoAnswer as error:
            cause = str(error)
        except Refusal as refusal:
            if refusal.status in (401, 403):
                raise
            # A machine that is being made cannot be deleted yet.
            operation, cause = None, str(refusal)
        clock.sleep(min(1 + (clock.now() - started) / 10, _POLL_SECONDS))
    raise HastenError(cause)
