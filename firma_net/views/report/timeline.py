"""Draws what each node was doing, from the start of a run to its end."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from firma_net.results.node_stats import State
from firma_net.results.records import Run
from firma_net.views.report import style
from firma_net.views.report.activity import RunActivity, span
from firma_net.views.report.nodes import SHADES, state_entries
from firma_net.views.report.style import Chart, ProtocolStyles

COLUMNS = 2000  # of pixels; each averages the shades of the instants that it covers
MARKED_ROUNDS, MARKED_CUTS = 100, 200
_ONLINE = "#e4e8ed"
_CUT: dict[str, Any] = {"facecolor": "none", "edgecolor": "#b2182b", "hatch": "////", "linewidth": 0}


def timeline(
    activities: Sequence[RunActivity], styles: ProtocolStyles, time: str, *, logged: bool
) -> Iterator[Chart]:
    """If the runs were not `logged`, only their outages are known."""
    activities = [activity for activity in activities if activity.run.simulated_seconds]
    outages = [outage for activity in activities for outage in activity.run.outages]
    if not activities or not (logged or outages):
        return
    styles = style.mark_stopped(styles, (activity.run for activity in activities))
    rows = max(len(activity.shown) for activity in activities)
    across = min(-(-len(activities) * (rows + 8) // 100), 3)  # so that it fits on a page
    figure, grid = style.panels(style.PAGE, 0.6 + 0.085 * max(rows, 6), len(activities), across)
    for axes, activity in zip(grid, activities, strict=True):
        _draw(axes, activity, time)
        axes.set_title(textwrap.fill(styles[activity.run.label].name, 80 // across))
    for place, axes in enumerate(grid):
        axes.set_ylabel("" if place % across else "Node")
    figure.align_ylabels()
    kinds = {outage.kind for outage in outages}
    if logged:
        entries = state_entries([State.COMPUTE, State.TRANSFER, State.WAITING])
    else:
        entries = [(Patch(color=_ONLINE), "online")]
    if "offline" in kinds:
        entries += state_entries([State.OFFLINE])
    if "cut" in kinds:
        entries.append((Patch(**_CUT), "a cut in the network"))
    style.add_legend(figure, entries)
    run = activities[0].run
    caption = "What each node does" if logged else f"When each node is offline, with seed {run.seed}"
    caption += ". Each panel has its own time scale."
    if any(_marks_rounds(activity.run) for activity in activities):
        caption += " A tick above a panel marks the end of a round."
    if any(len(activity.shown) < len(activity.run.nodes) for activity in activities):
        caption += f" Of {len(run.clients):,} clients, these are the busiest, the most absent and the first."
    if any(sum(o.kind == "cut" for o in activity.run.outages) > MARKED_CUTS for activity in activities):
        caption += f" Only the first {MARKED_CUTS} cuts are marked."
    yield Chart("timeline", caption, figure)


def _marks_rounds(run: Run) -> bool:
    return not run.by_clock and 0 < len(run.history) <= MARKED_ROUNDS


def _draw(axes: Axes, activity: RunActivity, time: str) -> None:
    run, count = activity.run, len(activity.shown)
    shades = np.array([to_rgb(SHADES[state]) for state in State])
    picture = shades[activity.states()].reshape(count, COLUMNS, -1, 3).mean(axis=2)
    end = run.simulated_seconds
    axes.imshow(picture, aspect="auto", interpolation="none", extent=(0, end, count - 0.5, -0.5))
    axes.hlines(np.arange(count + 1) - 0.5, 0, end, "white", linewidth=0.9)
    if _marks_rounds(run):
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
