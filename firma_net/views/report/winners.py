"""Draws the map of the winner over two varied keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch, Rectangle

from firma_net.results.metrics import Metric
from firma_net.studies.axes import Axis
from firma_net.studies.verdict import Point, Verdict, identity
from firma_net.views.report import style
from firma_net.views.report.grid import name_values, panels_by
from firma_net.views.report.style import Chart, ProtocolStyles

_DOUBT: dict[str, Any] = {"hatch": "/////", "edgecolor": "#9a9a9a", "linewidth": 0}
_NOBODY = "#f0f0f0"


def winner_maps(
    points: Sequence[Point], keys: Sequence[Axis], metrics: Sequence[Metric], styles: ProtocolStyles
) -> Iterator[Chart]:
    """Draws over the first two of `keys`, with a panel for each combination of the others."""
    x, y, *held = keys
    panels, cut = panels_by(points, held)
    columns, rows = ({identity(value): place for place, value in enumerate(key.values)} for key in (x, y))
    for metric in metrics:
        maps = [
            {
                (columns[identity(p.varied[x.key])], rows[identity(p.varied[y.key])]): p.verdict(metric)
                for p in panel.points
            }
            for panel in panels
        ]
        verdicts = [verdict for cells in maps for verdict in cells.values()]
        if all(verdict.standing == "none" for verdict in verdicts):
            continue
        figure, grid = style.facets([panel.title for panel in panels], 2.5)
        figure.suptitle(f"Winner on {metric.title}", size=8)
        cell = min(110 / len(columns), 110 / len(rows))  # a cell's least size, in points
        for axes, cells in zip(grid, maps, strict=True):
            _draw(axes, cells, styles, min(cell * 0.6, 5))
            name_values(axes.xaxis, x, most=5 if held else 8)
            name_values(axes.yaxis, y, most=12)
            axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
        leaders = {verdict.leader for verdict in verdicts}
        entries = style.legend_entries(
            (protocol_style for label, protocol_style in styles.items() if label in leaders), lines=False
        )
        caption = f"The winner on {metric.title}: solid where a lead is beyond the noise"
        if not all(verdict.winner for verdict in verdicts):
            entries.append((Patch(facecolor=_NOBODY, **_DOUBT), "no winner supported"))
            caption += ", and hatched elsewhere, with a hollow mark where only the seeds leave it in doubt"
        caption += (
            ". A blank cell has no runs." if len(verdicts) < len(maps) * len(columns) * len(rows) else "."
        )
        style.add_legend(figure, entries)
        yield Chart(f"winner-{metric.name.replace('_', '-')}", caption + cut, figure)


def _draw(axes: Axes, cells: dict[tuple[int, int], Verdict], styles: ProtocolStyles, mark: float) -> None:
    alike = defaultdict(list)
    for place, verdict in cells.items():
        alike[verdict.leader, bool(verdict.winner)].append(place)
    for (leader, supported), places in alike.items():
        squares = [Rectangle((column - 0.47, row - 0.47), 0.94, 0.94) for column, row in places]
        fill = to_rgba(styles[leader].colour, 1 if supported else 0.2) if leader else _NOBODY
        axes.add_collection(
            PatchCollection(squares, facecolor=fill, **({"linewidth": 0} if supported else _DOUBT))
        )
        if leader:
            axes.plot(
                *zip(*places, strict=True),
                **styles[leader].mark,
                ms=mark,
                mfc="white",
                mew=0 if supported else 0.8,
            )
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=2)
