"""What each node was doing, from the start of a run to its end."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from firma_net.results.node_stats import State
from firma_net.views.report import style
from firma_net.views.report.activity import Activity, span
from firma_net.views.report.nodes import SHADES, state_keys
from firma_net.views.report.style import Chart, Looks

COLUMNS = 2000  # of the picture; each mixes the shades of its instants
MARKED_ROUNDS, MARKED_CUTS = 100, 200
_ONLINE = "#e4e8ed"
_CUT: dict[str, Any] = {"facecolor": "none", "edgecolor": "#b2182b", "hatch": "////", "linewidth": 0}


def timeline(activities: Sequence[Activity], looks: Looks, time: str, *, logged: bool) -> Iterator[Chart]:
    """If the runs were not `logged`, only their outages are known."""
    activities = [activity for activity in activities if activity.run.simulated_seconds]
    outages = [outage for activity in activities for outage in activity.run.outages]
    if not activities or not (logged or outages):
        return
    looks = style.noting_stops(looks, (activity.run for activity in activities))
    rows = max(len(activity.shown) for activity in activities)
    across = min(-(-len(activities) * (rows + 8) // 100), 3)  # so that it fits on a page
    sheet, grid = style.panels(style.PAGE, 0.6 + 0.085 * max(rows, 6), len(activities), across)
    for axes, activity in zip(grid, activities, strict=True):
        _draw(axes, activity, time)
        axes.set_title(textwrap.fill(looks[activity.run.label].name, 80 // across))
    for place, axes in enumerate(grid):
        axes.set_ylabel("" if place % across else "Node")
    sheet.align_ylabels()
    kinds = {outage.kind for outage in outages}
    entries = (
        state_keys([State.COMPUTE, State.TRANSFER, State.WAITING])
        if logged
        else [(Patch(color=_ONLINE), "online")]
    )
    entries += state_keys([State.OFFLINE] * ("offline" in kinds))
    style.add_legend(sheet, entries + [(Patch(**_CUT), "a cut in the network")] * ("cut" in kinds))
    run = activities[0].run
    caption = "What each node does" if logged else f"When each node is offline, with seed {run.seed}"
    caption += ". Each panel has its own time scale, and a tick above it for each round's end."
    if any(len(activity.shown) < len(activity.run.nodes) for activity in activities):
        caption += f" Of {len(run.clients):,} clients, these are the busiest, the most absent and the first."
    if any(sum(o.kind == "cut" for o in activity.run.outages) > MARKED_CUTS for activity in activities):
        caption += f" Only the first {MARKED_CUTS} cuts are marked."
    yield Chart("timeline", caption, sheet)


def _draw(axes: Axes, activity: Activity, time: str) -> None:
    run, count = activity.run, len(activity.shown)
    shades = np.array([to_rgb(SHADES[state]) for state in State])
    picture = shades[activity.states()].reshape(count, COLUMNS, -1, 3).mean(axis=2)
    end = run.simulated_seconds
    axes.imshow(picture, aspect="auto", interpolation="none", extent=(0, end, count - 0.5, -0.5))
    axes.hlines(np.arange(count + 1) - 0.5, 0, end, "white", linewidth=0.9)
    if len(run.history) <= MARKED_ROUNDS:
        ends = [round.simulated_seconds for round in run.history]
        axes.vlines(ends, -1, -0.55, style.INK, linewidth=0.6, clip_on=False)
    for cut in [outage for outage in run.outages if outage.kind == "cut"][:MARKED_CUTS]:
        axes.axvspan(*span(cut, run), **_CUT)
    axes.set_yticks(range(count), [style.short(name, 16) for name in activity.shown], size=6)
    axes.set(xlim=(0, end), ylim=(count - 0.5, -1))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    style.label_axis(axes.xaxis, time, style.SECONDS, [end])
