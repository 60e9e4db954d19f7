"""Builds a loop that computes some products, and what they read, a tile at a time."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hasten.compiler.builder import Builder, uniform_value
from hasten.compiler.einsum import einsum
from hasten.compiler.graph import (
    BOOL,
    INT32,
    Axis,
    Contraction,
    Gather,
    Loop,
    Map,
    Node,
    Reduce,
    Result,
    Shape,
    Tasks,
    axis_origins,
    is_free,
)

# For each axis of a node, the name of the cut along it, or None.
Along = tuple[str | None, ...]


@dataclass(frozen=True)
class Cuts:
    """Named axes of `extents`, each in pieces of `blocks`. The last piece is filled with zeros."""

    extents: dict[str, int]
    blocks: dict[str, int]

    def count(self, name: str | None) -> int:
        return -(-self.extents[name] // self.blocks[name]) if name else 1

    def shape(self, whole: Shape, along: Along) -> Shape:
        return tuple(self.blocks[name] if name else n for n, name in zip(whole, along, strict=True))


class Tiles:
    """Nodes that `is_inside` accepts are computed in the loop, and others are read from memory.

    `sinks` are the products, each with its letter for each cut. Either they all keep every cut, and
    then the tiles are independent, or there is one cut and some of them sum over it.
    """

    def __init__(
        self, cuts: Cuts, is_inside: Callable[[Node], bool], sinks: Mapping[Node, dict[str, str]]
    ) -> None:
        self._cuts, self._is_inside, self._inner = cuts, is_inside, Builder()
        self._names = {
            sink: {letters[name]: name for name in cuts.blocks} for sink, letters in sinks.items()
        }
        self._starts = {name: self._inner.input((), INT32) for name in cuts.blocks}
        self._fixed: dict[Node, Node] = {}
        self._parts: dict[tuple[Node, Along], Node] = {}

    def build(self, builder: Builder, outer: Mapping[Node, Node]) -> dict[Node, Node]:
        """The value of each sink. `outer` has the builder's twin of each node before them."""
        inner, cuts = self._inner, self._cuts
        parts = {sink: self._product(sink, names) for sink, names in self._names.items()}
        totals = {s: inner.input(s.shape, s.dtype) for s in parts if not any(self._along(s))}
        outputs = {sink: inner.map("add", total, parts[sink]) for sink, total in totals.items()}
        outputs |= {sink: part for sink, part in parts.items() if sink not in totals}
        body = inner.finish([inner.store(n, tag) for tag, n in enumerate(outputs.values(), 1)])
        order = (*self._fixed.values(), *totals.values(), *self._starts.values())

        grid = tuple(map(cuts.count, cuts.blocks))
        inputs = [outer[node] for node in self._fixed]
        inputs += [builder.broadcast(builder.constant(0, s.dtype), s.shape) for s in totals]
        for axis, block in enumerate(cuts.blocks.values()):
            starts = builder.map("mul", builder.iota(grid, axis), builder.constant(block, INT32))
            inputs.append(builder.reshape(starts, (math.prod(grid),)))
        body = dataclasses.replace(body, inputs=order)
        op = (Loop if totals else Tasks)(
            body, math.prod(grid), False, len(self._fixed), len(totals)
        )
        loop = builder.add(op, inputs, (), BOOL)
        results = {}
        for number, (sink, part) in enumerate(outputs.items()):
            shape = sink.shape if sink in totals else (*grid, *part.shape)
            result = builder.add(Result(number), [loop], shape, sink.dtype)
            results[sink] = result if sink in totals else self._joined(builder, result, sink)
        return results

    def _along(self, sink: Node) -> Along:
        assert isinstance(sink.op, Contraction)
        return tuple(map(self._names[sink].get, sink.op.out))

    def _joined(self, builder: Builder, tiles: Node, sink: Node) -> Node:
        """From `[*grid, *tile]` to the sink's shape."""
        names, along, order = list(self._cuts.blocks), self._along(sink), []
        for axis, name in enumerate(along, start=len(names)):
            order += [names.index(name), axis] if name else [axis]
        tile = tiles.shape[len(names) :]
        padded = [n * self._cuts.count(name) for n, name in zip(tile, along, strict=True)]
        whole = builder.reshape(builder.transpose(tiles, order), padded)
        return builder.view(whole, sink.shape, [Axis.of(axis) for axis in range(len(along))])

    def _product(self, node: Node, names: Mapping[str, str]) -> Node:
        """`names` has the cut along each letter that is cut."""
        op = node.op
        assert isinstance(op, Contraction)
        operands = []
        for operand, letters in zip(node.inputs, (op.left, op.right), strict=True):
            part = self._part(operand, tuple(map(names.get, letters)))
            for axis, letter in enumerate(letters):
                if letter in names and letter not in op.out:
                    part = self._without_filling(part, axis, names[letter])
            operands.append(part)
        formula = f"{op.left},{op.right}->{op.out}"
        return einsum(self._inner, operands[0], operands[1], formula, op.may_round)

    def _without_filling(self, part: Node, axis: int, name: str) -> Node:
        """What is computed from the last piece's filling may be anything."""
        inner, extent = self._inner, self._cuts.extents[name]
        if extent % self._cuts.blocks[name] == 0:
            return part
        left = inner.map("sub", inner.constant(extent, INT32), self._starts[name])
        exists = inner.map("lt", inner.iota(part.shape, axis), inner.broadcast(left, part.shape))
        return inner.map("select", exists, part, inner.constant(0, part.dtype))

    def _part(self, node: Node, along: Along) -> Node:
        if (node, along) not in self._parts:
            self._parts[node, along] = self._compute(node, along)
        return self._parts[node, along]

    def _compute(self, node: Node, along: Along) -> Node:
        inner, op, shape = self._inner, node.op, self._cuts.shape(node.shape, along)
        if (value := uniform_value(node)) is not None:
            return inner.broadcast(inner.constant(value), shape)
        if not (self._is_inside(node) or is_free(node)):
            return self._slice(node, along)
        if isinstance(op, Map):
            return inner.add(op, [self._part(i, along) for i in node.inputs], shape, node.dtype)
        if isinstance(op, Contraction):
            return self._product(node, {a: n for a, n in zip(op.out, along, strict=True) if n})
        if (origins := axis_origins(node)) is None:
            return self._slice(node, along)
        names, rank = dict(zip(origins, along, strict=True)), len(node.inputs[0].shape)
        source = self._part(node.inputs[0], tuple(map(names.get, range(rank))))
        if isinstance(op, Reduce):
            return inner.reduce(op.name, source, op.axes)
        places = [origins.index(axis) if axis in origins else None for axis in range(rank)]
        return inner.view(source, shape, [Axis() if a is None else Axis.of(a) for a in places])

    def _slice(self, node: Node, along: Along) -> Node:
        inner, whole = self._inner, self._whole(node)
        shape = self._cuts.shape(node.shape, along)
        cut = {axis: name for axis, name in enumerate(along) if name}
        for axis, name in cut.items():
            whole = inner.slice(whole, axis, 0, self._cuts.count(name) * shape[axis])
        op = Gather(tuple(map(Axis.of, range(len(shape)))), tuple(cut))
        starts = [inner.broadcast(self._starts[name], shape) for name in cut.values()]
        return inner.add(op, (whole, *starts), shape, node.dtype) if cut else whole

    def _whole(self, node: Node) -> Node:
        if is_free(node):
            inputs = list(map(self._whole, node.inputs))
            return self._inner.add(node.op, inputs, node.shape, node.dtype)
        if node not in self._fixed:
            self._fixed[node] = self._inner.input(node.shape, node.dtype)
        return self._fixed[node]
