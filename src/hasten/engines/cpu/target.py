"""What the kernels are written for."""

from dataclasses import dataclass

from hasten.hardware.cpu import Cpu


@dataclass(frozen=True)
class Target:
    """`lanes` counts the floats in a vector register."""

    isa: str
    lanes: int
    registers: int
    threads: int
    l2_bytes: int

    @staticmethod
    def of(cpu: Cpu, isa: str) -> "Target":
        lanes, registers = {"avx512": (16, 32), "avx2": (8, 16)}[isa]
        return Target(isa, lanes, registers, cpu.threads, cpu.l2_bytes)

    def tasks_for(self, instructions: float) -> int:
        """Enough tasks to even out the threads, but none so short that handing it over shows."""
        most = 8 * self.threads if self.threads > 1 else 1
        return max(1, min(most, int(instructions) // 8000))
