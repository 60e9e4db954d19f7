"""The kernel for a group with reductions."""

from dataclasses import replace

from hasten.compiler.graph import Node
from hasten.compiler.passes.fusion import Group
from hasten.engines.cpu.emit.kernel import LINE, Kernel, Launch
from hasten.engines.cpu.emit.llvm import Cell
from hasten.engines.cpu.emit.spans import Blocks, Place, Span, even_share
from hasten.engines.cpu.kernels.totals import Totals
from hasten.engines.cpu.kernels.widening import widening
from hasten.engines.emit.addressing import best_sweep
from hasten.engines.emit.evaluator import Evaluator
from hasten.engines.emit.folding import SUBTOTAL_TERMS, Folding, combine, start
from hasten.engines.emit.function import Value
from hasten.engines.emit.index import Index, anywhere

# A row keeps its totals in registers if they take this many, and it costs no more than this.
_MOST_REGISTERS = 8
_MOST_UNROLLED = 200
# The totals of this many columns stay in the first-level cache.
_MOST_COLUMNS = 512


def reduction(kernel: Kernel, group: Group) -> Launch:
    return _Reduction(kernel, group).launch()


class _Reduction(Folding):
    def __init__(self, kernel: Kernel, group: Group) -> None:
        super().__init__(group)
        self.kernel, self.values = kernel, group.elementwise

    def launch(self) -> Launch:
        kernel, size = self.kernel, self.kept * self.folded
        is_last_folded, last = self.axes[-1]
        sweep = best_sweep(
            self.values,
            kernel.stored,
            last,
            kernel.lanes,
            lambda index: anywhere(size // last, "row") * last + index,
        )
        share = -(-self.kept // kernel.target.tasks_for(size * sweep.cost))
        if is_last_folded:
            with kernel.widened(widening(self.values, kernel.stored, sweep.length, kernel.lanes)):
                return kernel.launch("row_reduction", self._along_rows(sweep.length, share))
        words = sum(-(-node.dtype.itemsize // 4) for node in self.reductions)
        fits = sweep.length * words <= _MOST_REGISTERS * kernel.lanes
        in_registers = fits and sweep.length * sweep.cost <= _MOST_UNROLLED
        strip = even_share(sweep.length, min(max(share, 4 * LINE), _MOST_COLUMNS), LINE)
        strip = sweep.length if in_registers else strip
        blocks = Blocks.cut(self.kept, sweep.length, max(share, strip), strip)
        block = blocks.at(kernel, kernel.task)
        for run in block.runs.each():
            for _, columns in block.columns.parts(strip):
                down = self._down_in_registers if in_registers else self._down_in_memory
                down(run.index * sweep.length, columns)
        return kernel.launch("column_reduction", blocks.count)

    def _along_rows(self, length: int, share: int) -> int:
        kernel = self.kernel
        for result in Span.whole(kernel, self.kept).part(kernel.task * share, share).each():
            totals = self._totals()
            terms = Blocks(self.folded, length, self.folded // length, length).at(kernel, 0)
            for place in terms.vectors():
                self._accumulate(totals, result.index, place.index, place.mask)
            for node, total in totals.items():
                value = total.get()
                while value.lanes > 1:
                    half = value.lanes // 2
                    halves = (kernel.shuffle(value, value, range(a, a + half)) for a in (0, half))
                    value = combine(node, *halves)
                kernel.write(node, result.index, value, None)
        return -(-self.kept // share)

    def _down_in_memory(self, first: Index, columns: Span) -> None:
        kernel = self.kernel
        totals, subtotals = (Totals(kernel, self.reductions, columns.most) for _ in range(2))
        for place in columns.vectors():
            totals.reset(place.local)
            subtotals.reset(place.local)
        for _, terms in Span.whole(kernel, self.folded).parts(SUBTOTAL_TERMS):
            for term in terms.each():
                for place in columns.vectors():
                    index = self.index(first + place.index, term.index)
                    evaluator = Evaluator(kernel, place.mask)
                    for node in self.reductions:
                        subtotals.add(node, place.local, evaluator.at(node.inputs[0], index))
                    evaluator.write(self.others, index)
            for place in columns.vectors():
                for node in self.reductions:
                    totals.add(node, place.local, subtotals.get(node, place.local))
                subtotals.reset(place.local)
        for place in columns.vectors():
            for node in self.reductions:
                kernel.write(node, first + place.index, totals.get(node, place.local), place.mask)

    def _down_in_registers(self, first: Index, columns: Span) -> None:
        places = [
            (replace(place, index=first + place.index), self._totals())
            for place in columns.vectors(unrolled=True)
        ]
        for _, terms in Span.whole(self.kernel, self.folded).parts(SUBTOTAL_TERMS):
            self._add_subtotals(places, terms)
        for place, totals in places:
            for node, total in totals.items():
                self.kernel.write(node, place.index, total.get(), place.mask)

    def _add_subtotals(self, places: list[tuple[Place, dict[Node, Cell]]], terms: Span) -> None:
        subtotals = [self._totals() for _ in places]
        for term in terms.each():
            for (place, _), cells in zip(places, subtotals, strict=True):
                self._accumulate(cells, place.index, term.index, place.mask)
        for (_, totals), cells in zip(places, subtotals, strict=True):
            for node, total in totals.items():
                total.set(combine(node, total.get(), cells[node].get()))

    def _totals(self) -> dict[Node, Cell]:
        return {node: self.kernel.cell(start(self.kernel, node)) for node in self.reductions}

    def _accumulate(
        self, totals: dict[Node, Cell], result: Index, term: Index, mask: Value | None
    ) -> None:
        index = self.index(result, term)
        evaluator = Evaluator(self.kernel, mask)
        for node, total in totals.items():
            before = total.get()
            after = combine(node, before, evaluator.at(node.inputs[0], index))
            total.set(after if mask is None else self.kernel.select(mask, after, before))
        evaluator.write(self.others, index)
