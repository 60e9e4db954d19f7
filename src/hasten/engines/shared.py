"""Engines that share each batch among the devices of a mesh."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

from hasten.compiler.sharing.exchange import sum_over_workers
from hasten.compiler.sharing.worker import share_step
from hasten.engines.mesh import Mesh
from hasten.engines.protocol import Engine, Prepared
from hasten.engines.xla import XlaEngine


class SharedEngine:
    """What it prepares is traced with arrays on `mesh`, and returns whole ones on every device.

    XLA splits a step by itself. For our kernels it is split beforehand, and `rank` says which
    rows are this process's.
    """

    def __init__(self, engine: Engine, mesh: Mesh, rank: int = 0) -> None:
        self.engine, self.mesh, self._rank = engine, mesh, rank
        self.splits_itself = isinstance(engine, XlaEngine)

    def place_batch(self, arrays: list[Any]) -> list[Any]:
        return list(map(self.mesh.rows, arrays)) if self.splits_itself else self.mesh.copies(arrays)

    def prepare(
        self, step: core.ClosedJaxpr, reusable: Mapping[int, int], first_of_batch: int
    ) -> Prepared:
        if self.splits_itself:
            return self.on_xla(step, first_of_batch)
        own = share_step(step, first_of_batch, self._rank, self.mesh.size)
        prepared = self.engine.prepare(own, reusable)
        fallbacks = [
            f for f in prepared.fallbacks if not f.reason.startswith(sum_over_workers.name)
        ]
        return Prepared(self.mesh.on_each(prepared.run), tuple(fallbacks))

    def on_xla(self, step: core.ClosedJaxpr, first_of_batch: int) -> Prepared:
        if not self.splits_itself:  # The other workers may be on our kernels still.
            own = share_step(step, first_of_batch, self._rank, self.mesh.size)
            return Prepared(self.mesh.on_each(core.jaxpr_as_fun(own)))

        def run(*arrays: Any) -> Sequence[Any]:
            # XLA pads rows that do not come out even, and keeps the padding out of every sum.
            batch = [
                jax.lax.with_sharding_constraint(each, self.mesh.by_rows) if each.shape else each
                for each in arrays[first_of_batch:]
            ]
            results = core.jaxpr_as_fun(step)(*arrays[:first_of_batch], *batch)
            return list(jax.lax.with_sharding_constraint(results, self.mesh.everywhere))

        return Prepared(run)
