"""Variables such as `CUDA_VISIBLE_DEVICES`, which pick devices and put them in order."""

from collections.abc import Sequence

from hasten.hardware.device import Problem, State


def visible(chosen: str | None, identifiers: Sequence[str]) -> list[int]:
    """The positions of those chosen, by number or by the start of an identifier."""
    if chosen is None:
        return list(range(len(identifiers)))
    positions: list[int] = []
    for word in map(str.strip, chosen.split(",")):
        found = [
            position
            for position, identifier in enumerate(identifiers)
            if word == str(position) or (word.startswith("GPU-") and identifier.startswith(word))
        ]
        if len(found) != 1 or found[0] in positions:  # The drivers stop at the first bad entry.
            break
        positions += found
    return positions


def hidden_last(shown: list[int], count: int) -> list[int]:
    """So that the number in a name is the one that the frameworks use."""
    return shown + [position for position in range(count) if position not in shown]


def hidden_by(variable: str, value: str) -> Problem:
    return Problem(State.HIDDEN, f"{variable}={value} hides it", f"Unset {variable}.")
