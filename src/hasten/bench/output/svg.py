"""Bar and line charts as SVG. They are as narrow as a phone, and grow to fit."""

import html
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hasten.bench.output.cells import printable

WIDTH = 340
_BAR_PITCH, _LINE_PITCH, _PLOT_HEIGHT = 33, 17, 170
_LETTERS = 48
_STRONG, _PLAIN, _GRID = "#0b72c4", "#8a94a0", "#8a94a055"
# Okabe and Ito's, which people who see few colours can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a94a0")
_DASHES = ("none", "6 3", "2 3")


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    is_strong: bool = False
    spread: float = 0


@dataclass(frozen=True)
class Drawing:
    """Its text takes the colour of the text around it."""

    title: str
    body: str
    height: float

    def as_svg(self, width: int = WIDTH) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {self.height:g}" '
            'role="img" font-family="system-ui, sans-serif" font-size="12" fill="currentColor">'
            f"<title>{escaped(self.title)}</title>{self.body}</svg>"
        )


def escaped(text: str) -> str:
    return html.escape(printable(text))


def text_at(x: float, y: float, words: str, more: str = "", most: int = _LETTERS) -> str:
    """Long words lose their middle, since a label ends with its machine."""
    words = printable(words)
    short = words if len(words) <= most else f"{words[: most // 2]}…{words[1 - most // 2 :]}"
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escaped(short)}</text>'


def bars(title: str, rows: Sequence[Bar]) -> Drawing:
    """Each label stands above its bar, where it has the whole width."""
    room = WIDTH - 14 - 8 * max(len(bar.text) for bar in rows)
    scale = room / (max(bar.value + bar.spread for bar in rows) or 1)
    parts = []
    for number, bar in enumerate(rows):
        top, length, spread = number * _BAR_PITCH, bar.value * scale, bar.spread * scale
        colour = _STRONG if bar.is_strong else _PLAIN
        parts += [
            text_at(0, top + 12, bar.label),
            f'<rect y="{top + 16}" width="{max(length, 1):.1f}" height="12" fill="{colour}"/>',
            f'<path d="M{max(0, length - spread):.1f} {top + 22}H{length + spread:.1f}" '
            'stroke="currentColor"/>',
            text_at(length + spread + 5, top + 26, bar.text, 'font-weight="600"'),
        ]
    return Drawing(title, "".join(parts), len(rows) * _BAR_PITCH)


def lines(title: str, series: Sequence[tuple[str, Sequence[tuple[float, float]]]]) -> Drawing:
    """Each series has a label, and points of seconds and a value."""
    xs, ys = zip(*(point for _, points in series for point in points), strict=True)
    across, up = _ticks(0, max(xs)), _ticks(min(ys), max(ys))
    left, right, top = 12 + 8 * max(len(f"{y:.4g}") for y in up), WIDTH - 20, 8
    bottom = top + _PLOT_HEIGHT

    def place(x: float, y: float) -> tuple[float, float]:
        height = (y - up[0]) / (up[-1] - up[0])
        return left + (right - left) * max(0, x) / across[-1], bottom - _PLOT_HEIGHT * height

    parts = []
    for y in up:
        level = place(0, y)[1]
        parts.append(f'<path d="M{left} {level:.1f}H{right}" stroke="{_GRID}"/>')
        parts.append(text_at(left - 6, level + 4, f"{y:.4g}", 'text-anchor="end"'))
    for x in across:
        parts.append(text_at(place(x, up[0])[0], bottom + 16, f"{x:g} s", 'text-anchor="middle"'))
    styles = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    for number, ((label, points), (dash, colour)) in enumerate(zip(series, styles, strict=False)):
        stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dash}"'
        path = " ".join("{:.1f},{:.1f}".format(*place(*point)) for point in points)
        level = bottom + 36 + number * _LINE_PITCH
        parts.append(f'<polyline points="{path}" {stroke}/><path d="M0 {level - 4}h18" {stroke}/>')
        parts.append(text_at(24, level, label, most=_LETTERS - 4))
    return Drawing(title, "".join(parts), bottom + 26 + len(series) * _LINE_PITCH)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    span = max(high - low, abs(high) / 100, 1e-9)
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
