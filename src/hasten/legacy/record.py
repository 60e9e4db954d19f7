"""What is known about the script in this process, and what has been translated for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hasten.base.errors import HastenError
from hasten.legacy import eras, places
from hasten.legacy.eras import Eras, Meaning
from hasten.legacy.places import Place
from hasten.legacy.reading import traits

_PRODUCTS = {"tensorflow": "TensorFlow", "torch": "PyTorch"}


@dataclass(frozen=True)
class Tie:
    """A reason why the script can run on one back end only."""

    backend: str
    cause: str
    place: Place | None

    def __str__(self) -> str:
        return f"{self.place or 'the script'} needs {_PRODUCTS[self.backend]} for {self.cause}"


class TieError(HastenError):
    """Keras makes a copy of an error in a layer from its message alone, so `tie` may be missing."""

    tie: Tie | None = None

    @staticmethod
    def here(backend: str, cause: str) -> "TieError":
        tie = Tie(backend, cause, places.here())
        error = TieError(f"{tie}. Set KERAS_BACKEND={backend} before Keras is imported.")
        error.tie = tie
        return error


@dataclass(frozen=True)
class Clue:
    """The script is from one of `eras`: surely, or if not `is_proof`, most likely."""

    eras: Eras
    sign: str
    place: Place
    is_proof: bool = True


@dataclass
class Record:
    """`traits` are things that the source does, from `reading/traits.py`."""

    asked_era: str | None = None
    clues: list[Clue] = field(default_factory=list)
    traits: set[str] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    possible_eras: Eras = eras.ANY
    era: str = eras.TODAY
    sign_of_age: Clue | None = None

    def add_clues(self, clues: Iterable[Clue]) -> None:
        """A clue that says the same as an earlier one adds nothing."""
        known = {(clue.eras, clue.is_proof) for clue in self.clues}
        for clue in clues:
            if (clue.eras, clue.is_proof) not in known:
                known.add((clue.eras, clue.is_proof))
                self.clues.append(clue)

    def weigh_clues(self) -> None:
        """Proof of Keras 3 comes first. A clue that contradicts those before it is passed over."""
        is_standalone = not self.traits.isdisjoint(map(traits.imports, ("keras", "plaidml")))
        left = eras.ANY - ({"tf1", "tf1.15"} if is_standalone else eras.KERAS_2)
        left = self.possible_eras = frozenset({self.asked_era}) if self.asked_era else left
        self.sign_of_age = None
        for clue in sorted(self.clues, key=lambda c: (not c.is_proof, c.eras != eras.ONLY_TODAY)):
            if narrower := left & clue.eras:
                if eras.TODAY in left - narrower:
                    self.sign_of_age = clue
                left = narrower
                if clue.is_proof:
                    self.possible_eras = left
        self.era = eras.likeliest(left)

    def lines(self) -> list[str]:
        """For the summary."""
        clue = self.sign_of_age
        heading = [f"{clue.place}: {clue.sign}; the era is taken to be {self.era}"] if clue else []
        return [*heading, *self.notes]


script = Record()


def is_old() -> bool:
    return script.era != eras.TODAY


def note(text: str, place: Place | None = None) -> None:
    place = place or places.here()
    script.notes[f"{place}: {text}" if place else text] = None


def applies(meaning: Meaning) -> bool:
    """Whether the script's era has this meaning. The summary says so, and any doubt."""
    holds = script.era in meaning.eras
    others = frozenset(era for era in script.possible_eras if (era in meaning.eras) != holds)
    if holds:
        doubt = f" (the era is unclear: not with --era {eras.likeliest(others)})" if others else ""
        note(meaning.text + doubt)
    elif others and (is_old() or meaning.is_drastic):
        note(f"the era is unclear: with --era {eras.likeliest(others)}, {meaning.text}")
    return holds


def cannot(what: str, instead: str) -> HastenError:
    place = places.here() or "the script"
    return HastenError(f"{place}: {what} cannot be translated to today's Keras. {instead}.")
