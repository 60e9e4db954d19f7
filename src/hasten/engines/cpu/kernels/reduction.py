"""The kernel for a group with reductions."""

from hasten.compiler.graph import Node
from hasten.compiler.passes.fusion import Group
from hasten.engines.cpu.emit.kernel import Kernel, Launch
from hasten.engines.cpu.emit.llvm import Cell
from hasten.engines.cpu.emit.spans import Blocks, Place, Span, even_share
from hasten.engines.emit.addressing import best_sweep
from hasten.engines.emit.evaluator import Evaluator
from hasten.engines.emit.folding import SUBTOTAL_TERMS, Folding, combine, start
from hasten.engines.emit.function import Value
from hasten.engines.emit.index import Index, anywhere

# Instructions in the body of the loop down a strip of columns.
_MOST_STRIP_COST = 200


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
            return kernel.launch("row_reduction", self._along_rows(sweep.length, share))
        words = sum(-(-node.dtype.itemsize // 4) for node in self.reductions)
        vectors = min(8 // words, int(_MOST_STRIP_COST / sweep.cost / kernel.lanes))
        strip = even_share(sweep.length, max(vectors, 1) * kernel.lanes, kernel.lanes)
        blocks = Blocks.cut(self.kept, sweep.length, max(share, strip), strip)
        self._down_columns(blocks, strip)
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

    def _down_columns(self, blocks: Blocks, strip: int) -> None:
        kernel = self.kernel
        block = blocks.at(kernel, kernel.task)
        for run in block.runs.each():
            for _, columns in block.columns.parts(strip):
                places: list[tuple[Place, dict[Node, Cell]]] = [
                    (block.join(run, column), self._totals()) for column in columns.vectors(True)
                ]
                for _, terms in Span.whole(kernel, self.folded).parts(SUBTOTAL_TERMS):
                    self._add_subtotals(places, terms)
                for place, totals in places:
                    for node, total in totals.items():
                        kernel.write(node, place.index, total.get(), place.mask)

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
