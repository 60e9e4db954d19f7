"""Where a run is placed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hasten.base.report import Record
from hasten.base.settings import Settings
from hasten.hardware.device import Device, Road
from hasten.launch.placement.unused import unused_lines


@dataclass(frozen=True)
class Placement:
    """`offer` is a road on another back end, to take unless the script turns out to name its own.

    `gpus` are all those here, TPUs included, and `meant` are the ones that the steps should reach.
    """

    settings: Settings
    variables: Mapping[str, str] = field(default_factory=dict)
    offer: Road | None = None
    gpus: Sequence[Device] = ()
    meant: Sequence[Device] = ()

    def unused(self, records: Sequence[Record]) -> list[str]:
        return unused_lines(self.gpus, self.meant, self.settings.portable_gpus, records)
