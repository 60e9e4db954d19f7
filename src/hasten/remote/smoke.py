"""The smoke test. It is text because only the other machine has JAX."""

from dataclasses import dataclass

_PROGRAM = """
import sys

import jax
import numpy as np

platform, chips = jax.default_backend(), jax.local_devices()
if sys.argv[1:] and [platform, str(len(chips))] != sys.argv[1:]:
    sys.exit(f"JAX finds {len(chips)} {platform} here, not {sys.argv[2]} {sys.argv[1]}.")
x = np.arange(9, dtype="float32").reshape(3, 3)
y = x.T.copy()
for chip in chips:
    found = jax.jit(lambda x, y: 3 * x + y)(*jax.device_put((x, y), chip))
    if not np.array_equal(found, 3 * x + y):
        sys.exit(f"{chip} gets 3x + y wrong: {found.tolist()}.")
print(f"hasten: 3x + y is right on {len(chips)} x {chips[0].device_kind}.", file=sys.stderr)
"""


@dataclass(frozen=True)
class Chips:
    """What JAX should find on each host of a rented machine."""

    platform: str
    count: int

    @property
    def plugin(self) -> str:
        return "tpu" if self.platform == "tpu" else "cuda12"


def smoke_words(chips: Chips | None) -> list[str]:
    # With -P, no file of the project's can stand in for a library.
    return ["-P", "-c", _PROGRAM, *([chips.platform, str(chips.count)] if chips else [])]
