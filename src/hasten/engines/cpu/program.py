"""A compiled region: machine code, and the table of calls to it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from hasten.compiler.graph import Graph
from hasten.engines.cpu import native
from hasten.engines.cpu.emit.kernel import SIGNATURE, Launch
from hasten.engines.cpu.kernels import Kernels
from hasten.engines.cpu.target import Target
from hasten.engines.emit.writer import round_up
from hasten.engines.plan import Address, Plan

_PAGE = 4096


@dataclass(frozen=True)
class Program:
    """Each of `calls` is a kernel's number, its tasks, then a base and an offset for each buffer.

    Base 0 is the arena. The inputs and then the outputs follow it.
    """

    kernels: list[str]
    calls: list[list[int]]
    in_place: list[tuple[int, int]]
    arena_bytes: int
    scratch_bytes: int
    code: bytes = b""

    def to_bytes(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if name != "code"}
        return json.dumps(fields).encode() + b"\n" + self.code

    @staticmethod
    def from_bytes(stored: bytes) -> Program:
        fields, _, code = stored.partition(b"\n")
        return Program(**json.loads(fields), code=code)


def compile_graph(graph: Graph, target: Target, reusable: Mapping[int, int]) -> Program:
    plan = Plan(graph, Kernels(target), reusable)
    buffers = [Address(1 + number) for number in range(len(graph.inputs) + len(graph.outputs))]
    numbers: dict[str, int] = {}
    kernels: list[Launch] = []
    calls = []
    for launch, addresses in plan.calls(Address(0), buffers):
        if launch.body not in numbers:  # Layers of one shape share their code.
            numbers[launch.body] = len(kernels)
            kernels.append(launch)
        places = (number for each in addresses for number in (each.base, each.offset))
        calls.append([numbers[launch.body], launch.tasks, *places])

    names = [f"{launch.name}_{number}" for number, launch in enumerate(kernels)]
    declarations = dict.fromkeys(line for launch in kernels for line in launch.declarations)
    definitions = [
        f"define void @{name}{SIGNATURE} nounwind {{\n{launch.body}\n}}"
        for name, launch in zip(names, kernels, strict=True)
    ]
    return Program(
        kernels=names,
        calls=calls,
        in_place=list(plan.in_place.items()),
        arena_bytes=round_up(plan.arena_bytes, _PAGE),
        scratch_bytes=round_up(max(launch.scratch_bytes for launch in kernels), _PAGE),
        code=native.compile_text("\n".join([*declarations, *definitions]), target.isa),
    )
