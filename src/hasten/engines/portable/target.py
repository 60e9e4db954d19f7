"""What the kernels are written for."""

from dataclasses import dataclass

from hasten.engines.portable.dialects import Dialect


@dataclass(frozen=True)
class Target:
    """A processor runs a group's items in turn, so it wants vectors where a GPU wants items."""

    dialect: Dialect
    is_processor: bool
    compute_units: int
    largest_group: int

    @property
    def group(self) -> int:
        """The items of a group, a power of two."""
        return min(256, 1 << self.largest_group.bit_length() - 1)

    @property
    def items_to_fill(self) -> int:
        """As many as keep the device busy while some wait for memory."""
        return self.compute_units * (64 if self.is_processor else 1024)
