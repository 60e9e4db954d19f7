"""What the kernels are written for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    """`lanes` counts the floats in a vector register. The other names are LLVM's."""

    title: str
    lanes: int
    registers: int
    architecture: str
    processor: str
    features: tuple[str, ...]
    bf16_feature: str | None


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Best first.
INSTRUCTION_SETS = {
    "avx512": InstructionSet("AVX-512", 16, 32, "x86_64", "x86-64-v4", _AVX512, "avx512bf16"),
    "avx2": InstructionSet("AVX2", 8, 16, "x86_64", "x86-64-v3", _AVX2, None),
    "neon": InstructionSet("NEON", 4, 32, "aarch64", "generic", (), "bf16"),
}


# In instructions. Below the second, moving data between cores costs more than sharing saves.
_SHORTEST_TASK = 8000
_WORTH_SHARING = 40_000


@dataclass(frozen=True)
class Target:
    isa: str
    threads: int
    l2_bytes: int
    has_bf16: bool = False

    @property
    def lanes(self) -> int:
        return INSTRUCTION_SETS[self.isa].lanes

    @property
    def registers(self) -> int:
        return INSTRUCTION_SETS[self.isa].registers

    @property
    def has_masks(self) -> bool:
        """Whether a part of a vector is as quick to load and store as a whole one."""
        return self.isa == "avx512"

    def tasks_for(self, instructions: float) -> int:
        """Enough tasks to even out the threads, but none so short that handing it over shows."""
        most = 8 * self.threads if self.threads > 1 else 1
        return (
            min(most, int(instructions) // _SHORTEST_TASK) if instructions > _WORTH_SHARING else 1
        )
