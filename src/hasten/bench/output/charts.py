"""What each chart shows. One is None where the rows hold nothing for it."""

from collections.abc import Sequence

from hasten.bench import findings
from hasten.bench.findings import Group
from hasten.bench.output import cells, svg
from hasten.bench.output.svg import Bar, Drawing

_MOST_LAYERS = 8
_MARGIN, _HEADING = 12, 22


def speed(group: Group) -> Drawing | None:
    best = findings.best(group.rows)
    rows = [
        Bar(
            cells.name(group, row) + " (wrong losses)" * (not findings.is_sound(row)),
            row.step_ms or 0,
            f"{cells.figure(row.step_ms or 0)} ms",
            is_strong=row is best,
            spread=row.spread_ms or 0,
        )
        for row in sorted(group.timed, key=lambda row: row.step_ms or 0)
    ]
    return svg.bars("Time of a step. Shorter is better.", rows) if rows else None


def scaling(group: Group) -> Drawing | None:
    rows = [
        Bar(group.label(row), row.speedup, f"{row.speedup:.2f}x", row.speedup > 1)
        for row in group.timed
        if row.speedup is not None
    ]
    title = "Speed against one worker of the same kind. Longer is better."
    return svg.bars(title, [Bar("One worker", 1, "1.00x"), *rows]) if rows else None


def loss(group: Group) -> Drawing | None:
    series = [(cells.name(group, row), row.curve) for row in group.timed if len(row.curve) > 1]
    return svg.lines("Training loss, against time with compiling.", series) if series else None


def cost(group: Group) -> Drawing | None:
    costs = sorted(
        (row.cost, cells.name(group, row), findings.is_sound(row))
        for row in group.timed
        if row.cost is not None
    )
    least = next((amount for amount, _, is_sound in costs if is_sound), None)
    rows = [Bar(name, amount, cells.dollars(amount), amount == least) for amount, name, _ in costs]
    what = "reaching the target" if any(row.target for row in group.rows) else "the whole fit"
    return svg.bars(f"Cost of {what}. Shorter is better.", rows) if rows else None


def layers(group: Group) -> Drawing | None:
    for row in group.timed:
        if heavy := findings.heavy_layers(row, _MOST_LAYERS):
            title = f"Each layer's share, forward and backward, in {group.label(row)}."
            return svg.bars(title, [Bar(name, share, f"{share:.0%}") for name, share in heavy])
    return None


def speed_poster(groups: Sequence[Group]) -> str:
    """The speed of every workload in one file, with a white ground for pages that are dark."""
    drawings = [(group, drawing) for group in groups if (drawing := speed(group))]
    columns, pitch = 1 + (len(drawings) > 1), svg.WIDTH + _MARGIN
    machines = "; ".join(host.name for group in groups[:1] for host in group.results.machines)
    title = "Time of a training step. Shorter is better."
    parts = [svg.text_at(_MARGIN, 22, title, 'font-weight="600"')]
    parts.append(svg.text_at(_MARGIN, 39, machines, most=46 * columns))
    top = 50.0
    for start in range(0, len(drawings), columns):
        band = drawings[start : start + columns]
        for column, (group, drawing) in enumerate(band):
            heading = svg.text_at(0, -6, group.workload, 'font-weight="600" font-size="14"', 40)
            at = f"translate({_MARGIN + column * pitch} {top + _HEADING:g})"
            parts.append(f'<g transform="{at}">{heading}{drawing.body}</g>')
        top += _HEADING + max(drawing.height for _, drawing in band) + _MARGIN
    body = f'<rect width="100%" height="100%" fill="#fff"/><g color="#1b1f24">{"".join(parts)}</g>'
    width = _MARGIN + columns * pitch
    return Drawing(title, body, top).as_svg(width).replace("<svg", f'<svg width="{width}"', 1)
