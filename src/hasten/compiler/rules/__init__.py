"""One rule for each JAX primitive, grouped by family. Importing a family registers it."""

from hasten.compiler.rules import (  # noqa: F401
    elementwise,
    indexing,
    pooling,
    products,
    random,
    reductions,
    shapes,
)
from hasten.compiler.rules.registry import RULES, Unsupported

__all__ = ["RULES", "Unsupported"]
