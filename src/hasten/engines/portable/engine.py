"""The portable engine. It runs outside JAX, and its results stay on the device."""

import functools
from collections.abc import Mapping
from typing import Any

from jax.extend import core

from hasten.compiler.graph import Graph
from hasten.engines.portable.device import open_device
from hasten.engines.portable.kernels import Kernels
from hasten.engines.portable.program import Listing, Program
from hasten.engines.portable.tuning import quickest
from hasten.engines.protocol import Prepared
from hasten.engines.regions import prepare_regions


class PortableEngine:
    name = "portable"
    seconds_an_equation = 0.02
    place: Any = None

    def __init__(self, device: str) -> None:
        self._device = open_device(device)
        self.target = self._device.target
        self.identity: str | None = self._device.identity

    @property
    def device(self) -> str:
        return f"{self._device.name}, {self._device.model}"

    def prepare(self, step: core.ClosedJaxpr, reusable: Mapping[int, int]) -> Prepared:
        return prepare_regions(step, reusable, self._program)

    def _program(self, graph: Graph, reusable: Mapping[int, int]) -> Program:
        kernels = Kernels(self.target, functools.partial(quickest, self._device))
        return Program(self._device, graph, Listing(graph, kernels, reusable))
