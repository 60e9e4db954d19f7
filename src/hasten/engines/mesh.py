"""Arrays on several devices, which may belong to several processes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from hasten.compiler.sharing.exchange import AXIS


def one_cpu_a_process() -> list[Any]:
    firsts = {device.process_index: device for device in reversed(jax.devices("cpu"))}
    return [firsts[index] for index in sorted(firsts)]


class Mesh:
    """Keras sees only arrays of this process. They are put on the mesh for the length of a step."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.size = len(devices)
        self._mesh = jax.sharding.Mesh(np.array(devices), (AXIS,))
        self._local = self._mesh.local_devices
        self.spans_processes = len(self._local) < self.size
        self.everywhere = NamedSharding(self._mesh, PartitionSpec())
        self.by_rows = NamedSharding(self._mesh, PartitionSpec(AXIS))
        self._total = jax.jit(self.on_each(lambda term: jax.lax.psum(term, AXIS)))

    def on_each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """To be traced. Each device runs `function` as it is, on its own copy of the arguments."""
        whole = PartitionSpec()
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=whole, out_specs=whole, check_vma=False
        )

    def copies(self, arrays: list[Any]) -> list[Any]:
        """JAX takes it on trust that the processes hold the same values."""
        if not self.spans_processes:
            return list(jax.device_put(arrays, self.everywhere))
        placed = [jax.device_put(arrays, device) for device in self._local]
        return [
            jax.make_array_from_single_device_arrays(each[0].shape, self.everywhere, list(each))
            for each in zip(*placed, strict=True)
        ]

    def rows(self, array: Any) -> Any:
        """Each device gets only its own rows, if they come out even."""
        if not array.shape or array.shape[0] % self.size:
            return self.copies([array])[0]
        if not self.spans_processes:
            return jax.device_put(array, self.by_rows)
        return jax.make_array_from_callback(array.shape, self.by_rows, array.__getitem__)

    def total(self, term: Any) -> Any:
        """The sum of every device's term."""
        return np.asarray(self.local(self._total(*self.copies([term]))))

    @staticmethod
    def local(arrays: Any) -> Any:
        """The first copy of each, which shares its memory."""
        return jax.tree.map(lambda array: array.addressable_data(0), arrays)
