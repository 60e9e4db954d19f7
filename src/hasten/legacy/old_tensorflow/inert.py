"""Stand-ins for things that only set up hardware that is not here."""

from typing import Any

from hasten.legacy.record import note

VERSION = "2.15.0"


class Inert:
    """Takes any arguments and any attributes, and does nothing with them."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: Any, **__: Any) -> "Inert":
        return Inert()

    def __enter__(self) -> "Inert":
        return self

    def __exit__(self, *_: Any) -> None:
        pass


inert = Inert()


def nothing(*_: Any, **__: Any) -> Inert:
    note("this sets up hardware that hasten finds by itself, and is skipped")
    return inert


def no_devices(device_type: str | None = None) -> list[Any]:
    return []
