"""Rules for JAX's threefry random numbers. In the graph a key is its two integers."""

from typing import Any

import jax

from hasten.compiler.builder import Builder
from hasten.compiler.graph import UINT32, Node, RandomBits, Shape
from hasten.compiler.rules.registry import Unsupported, rule


@rule("random_wrap", "random_unwrap", takes_keys=True)
def lower_wrapping(builder: Builder, key: Node, *, impl: Any) -> Node:
    return key


@rule("random_bits", takes_keys=True)
def lower_random_bits(builder: Builder, key: Node, *, bit_width: int, shape: Shape) -> Node:
    if bit_width != 32 or key.shape != (2,) or not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise Unsupported("has no kernel for this kind of random stream")
    return builder.add(RandomBits(), builder.taps(key, [0]), shape, UINT32)
