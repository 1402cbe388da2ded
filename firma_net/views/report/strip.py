"""Draws the strip above a trend's curves, which marks its break-evens and the values that have no figure."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE

from firma_net.results.metrics import Metric
from firma_net.studies.axes import Axis
from firma_net.studies.break_even import Crossing, break_evens
from firma_net.studies.verdict import Point, identity
from firma_net.views.report import style
from firma_net.views.report.style import ProtocolStyles

MARKED_CROSSINGS = 3
BREAK_EVEN: dict[str, Any] = {"color": style.INK, "linewidth": 0.7, "linestyle": (0, (3, 2))}
GAP: dict[str, Any] = {"marker": "x", "linestyle": "none"}
_CROSSING_ROW, _GAP_ROW = 0.125, 0.045  # as shares of a panel's height
Gaps = Mapping[str, Sequence[float]]  # by label, the values at which the protocol has no mean


def crossings_of(points: Sequence[Point], key: Axis, metric: Metric) -> tuple[list[Crossing], int]:
    """Returns the crossings to mark, and the number of all. Of many, only changes of the best are marked."""
    crossings = [crossing for pair in break_evens(points, key, metric) for crossing in pair.crossings]
    if len(crossings) <= MARKED_CROSSINGS:
        return crossings, len(crossings)
    numbers = dict(zip(map(identity, key.values), key.numbers or (), strict=True))
    leaders = {numbers[identity(point.varied[key.key])]: point.verdict(metric).leader for point in points}
    of_best = [c for c in crossings if [*map(leaders.get, c.between)] == [c.leader_below, c.leader_above]]
    established = [crossing for crossing in of_best if crossing.is_established]
    return (established or of_best)[:MARKED_CROSSINGS], len(crossings)


def draw_strip(
    grid: Sequence[Axes],
    gaps: Sequence[Gaps],
    crossings: Sequence[Sequence[Crossing]],
    key: Axis,
    styles: ProtocolStyles,
) -> None:
    """Draws a strip in each panel of `grid`. The panels must share their axes."""
    labels = [label for label in styles if any(own.get(label) for own in gaps)]
    row = min(_GAP_ROW, 0.25 / max(len(labels), 1))
    crosses = row * len(labels)
    if share := crosses + _CROSSING_ROW * max(map(len, crossings)):
        _make_room(grid, share + 0.02)
    for axes, own, found in zip(grid, gaps, crossings, strict=True):
        for place, label in enumerate(labels):
            heights = [1 - row * (place + 0.5)] * len(own[label])
            axes.plot(
                own[label], heights, **GAP, color=styles[label].colour, transform=axes.get_xaxis_transform()
            )
        for place, crossing in enumerate(found):
            _draw_crossing(axes, crossing, 1.02 - share + _CROSSING_ROW * place, key, styles)


def _make_room(grid: Sequence[Axes], share: float) -> None:
    first = grid[0]
    low, high = first.get_ylim()
    for minor in (False, True):
        first.set_yticks([tick for tick in first.get_yticks(minor=minor) if low <= tick <= high], minor=minor)
    scale = first.yaxis.get_transform()
    bottom, top = scale.transform([low, high])
    first.set(
        xlim=first.get_xlim(),
        ylim=(low, scale.inverted().transform([bottom + (top - bottom) / (1 - share)])[0]),
    )
    for axes in grid:
        axes.spines["left"].set_bounds(low, high)
        axes.axhspan(high, first.get_ylim()[1], color="white", linewidth=0, zorder=1.5)


def _draw_crossing(axes: Axes, crossing: Crossing, height: float, key: Axis, styles: ProtocolStyles) -> None:
    """Draws a bar over the range in which the crossing may lie, each side in the style of its leader."""
    across = axes.get_xaxis_transform()
    ends = crossing.interval or crossing.between
    middle = sum(crossing.between) / 2 if crossing.value is None else crossing.value
    sides = (crossing.leader_below, CARETLEFTBASE), (crossing.leader_above, CARETRIGHTBASE)
    for end, edge, (label, caret) in zip(ends, axes.get_xlim(), sides, strict=True):
        line: dict[str, Any] = styles[label].line | {"linestyle": "-"}
        if end is None:
            line |= {"marker": caret, "mew": 0, "ms": 5}
        xs = [edge if end is None else end, middle]
        axes.plot(xs, [height] * 2, **line, markevery=[0], transform=across, clip_on=False, in_layout=False)
    if crossing.value is not None:
        axes.plot([middle] * 2, [0, height], **BREAK_EVEN, transform=across)
    text = " to ".join(map(key.write, crossing.between)) if crossing.value is None else key.write(middle)
    share = (axes.transData + axes.transAxes.inverted()).transform((middle, 1))[0]
    side = "left" if share < 0.15 else "right" if share > 0.85 else "center"
    paper = {"facecolor": "white", "linewidth": 0, "pad": 0}
    axes.annotate(text, (middle, height), (0, 4), across, "offset points", ha=side, size=7, bbox=paper)
