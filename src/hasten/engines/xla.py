"""JAX's own compiler, on JAX's own device. It runs everything."""

from collections.abc import Mapping

import jax
from jax.extend import core

from hasten.engines.protocol import Prepared
from hasten.hardware.cpu import find_cpu


class XlaEngine:
    name = "xla"

    @property
    def device(self) -> str:
        device = jax.local_devices()[0]
        return find_cpu().name if device.platform == "cpu" else str(device.device_kind)

    def prepare(self, step: core.ClosedJaxpr, reusable: Mapping[int, int]) -> Prepared:
        return Prepared(core.jaxpr_as_fun(step))
