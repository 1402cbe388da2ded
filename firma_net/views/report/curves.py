"""What accuracy costs at one point: its growth round by round, and the frontier."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from firma_net.results.metrics import ACCURACY, BYTES, SECONDS
from firma_net.studies.intervals import Mean, mean_of
from firma_net.studies.verdict import Point
from firma_net.views.report import style
from firma_net.views.report.style import Chart, Look, Looks
from firma_net.views.text import listed, plain

MARKS = 8  # along a line of many points


def draw_means(
    axes: Axes, xs: Sequence[float], means: Sequence[Mean], look: Look, *, joined: bool = True
) -> None:
    """A line with its 95% band, and a gap wherever there is no mean. A mean that stands alone gets a bar."""
    places = np.array(xs)
    ys = np.array([mean.value for mean in means], float)
    margins = np.array([mean.margin for mean in means], float)
    known = np.pad(~np.isnan(ys) & joined, 1)
    on_paper = axes.xaxis.get_transform().transform(places)
    stretch = np.floor(MARKS * (on_paper - on_paper.min()) / (np.ptp(on_paper) or 1))
    marked = ~(known[:-2] & known[2:]) | (np.diff(stretch, prepend=-1) > 0) | (len(ys) <= MARKS + 4)
    axes.plot(places, ys, markevery=list(marked), **(look.line if joined else look.mark))
    if not np.isnan(margins).all():
        low, high, alone = ys - margins, ys + margins, ~known[:-2] & ~known[2:]
        axes.vlines(places[alone], low[alone], high[alone], look.colour, linewidth=0.8)
        if joined:
            axes.fill_between(
                places, low, high, color=look.colour, alpha=0.16, linewidth=0, rasterized=len(ys) > 2000
            )


def keep_to_percent(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, -0.01), min(high, 1.01))


def draw_target(axes: Axes, target: float) -> None:
    axes.axhline(target, color=style.INK, linewidth=0.4, zorder=1)
    place: dict[str, Any] = {
        "xycoords": ("axes fraction", "data"),
        "xytext": (3, -2),
        "textcoords": "offset points",
    }
    axes.annotate("target", (0, target), **place, va="top", size=6.5, color=style.INK)


def accuracy_curves(point: Point, looks: Looks, time: str) -> Iterator[Chart]:
    # Each protocol's rounds that all its seeds finished, as one record from each seed.
    rounds = {
        label: [
            same
            for same in zip(*(run.history for run in runs.values()), strict=False)
            if all(round.accuracy is not None for round in same)
        ]
        for label, runs in point.runs.items()
    }
    rounds = {label: found for label, found in rounds.items() if found}
    if not rounds:
        return
    means = {
        label: [mean_of(r.accuracy or 0 for r in same) for same in found] for label, found in rounds.items()
    }
    seeds = max(len(runs) for runs in point.runs.values())
    bands = f": each round's mean of {seeds} seeds, with its 95% band" if seeds > 1 else ""
    for name, figure, title, units in (
        ("time", "simulated_seconds", time, style.SECONDS),
        ("bytes", "message_bytes", "Message bytes so far", style.BYTES),
        ("rounds", "round", "Round", style.COUNT),
    ):
        xs = {
            label: [np.mean([getattr(r, figure) for r in same]) for same in found]
            for label, found in rounds.items()
        }
        silent = [label for label in xs if not xs[label][-1]]
        if len(silent) == len(xs):
            continue
        sheet, (axes,) = style.panels(style.COLUMN, 2.3)
        drawn = [x for label in xs if label not in silent for x in xs[label]]
        style.label_axis(
            axes.xaxis, title, units, drawn, logs=name != "rounds" and _far_apart(xs), whole=not units[0][0]
        )
        for label, curve in means.items():
            if label in silent:
                axes.axhline(curve[-1].value or 0, 0.03, 0.97, markevery=[0], **looks[label].line)
            else:
                draw_means(axes, xs[label], curve, looks[label])
        draw_target(axes, next(iter(point.runs[label].values())).target_accuracy)
        style.label_axis(axes.yaxis, "Mean client accuracy", style.PERCENT, ())
        keep_to_percent(axes)
        style.add_legend(sheet, style.keys(looks[label] for label in means))
        level = f" Level: the final accuracy of {listed([*map(plain, silent)])}." if silent else ""
        yield Chart(f"accuracy-{name}", f"Accuracy against {name}{bands}.{level}", sheet)


def _far_apart(xs: dict[str, list[float]]) -> bool:
    ends = [curve[-1] for curve in xs.values() if curve[-1]]
    return max(ends) > 8 * min(ends)


def beaten(figures: dict[str, list[float]]) -> set[str]:
    """Those to which another is at least equal in every figure, and lower in one."""
    return {
        label
        for label, own in figures.items()
        if any(other != own and all(np.less_equal(other, own)) for other in figures.values())
    }


def frontier(point: Point, looks: Looks, time: str) -> Iterator[Chart]:
    trained = any(point.mean(label, ACCURACY).value is not None for label in point.runs)
    metrics = [SECONDS, BYTES, ACCURACY] if trained else [SECONDS, BYTES]
    means = {
        label: {m: point.mean(label, m) for m in metrics}
        for label in point.runs
        if trained or label in point.contenders(BYTES)
    }
    unfinished = [label for label, own in means.items() if any(mean.value is None for mean in own.values())]
    means = {label: own for label, own in means.items() if label not in unfinished}
    if len(means) < 2:
        return
    values = {label: {m: mean.value or 0 for m, mean in own.items()} for label, own in means.items()}
    costs = {label: {m: v if m.is_cost else -v for m, v in own.items()} for label, own in values.items()}
    behind = beaten({label: list(own.values()) for label, own in costs.items()})
    titles = {
        SECONDS: (time, style.SECONDS),
        BYTES: ("Message bytes", style.BYTES),
        ACCURACY: ("Final accuracy", style.PERCENT),
    }
    planes = [(SECONDS, ACCURACY), (BYTES, ACCURACY), (SECONDS, BYTES)] if trained else [(SECONDS, BYTES)]
    sheet, grid = style.panels(style.PAGE if trained else style.COLUMN, 2.1, len(planes), 3)
    for axes, (x, y) in zip(grid, planes, strict=True):
        for axis, metric in ((axes.xaxis, x), (axes.yaxis, y)):
            style.label_axis(
                axis,
                *titles[metric],
                (own[metric] for own in values.values()),
                logs=None if metric.is_cost else False,
            )
        inner = beaten({label: [own[x], own[y]] for label, own in costs.items()})
        steps = sorted((own[x], own[y]) for label, own in values.items() if label not in inner)
        axes.step(*zip(*steps, strict=True), where="post", color="#bbbbbb", linewidth=0.8)
        for label, own in means.items():
            fill = "none" if label in behind else looks[label].colour
            place, errors = (values[label][x], values[label][y]), (own[y].margin, own[x].margin)
            axes.errorbar(*place, *errors, **looks[label].mark, ms=6, mfc=fill, mew=1.1, elinewidth=0.8)
        # From zero, lest a small gap in cost look large.
        linear = axes.get_xscale() == "linear", axes.get_yscale() == "linear" and y.is_cost
        axes.update_datalim([(0, 0)], *linear)
        axes.margins(0.08)
    entries = style.keys((looks[label] for label in means), lines=False)
    hollow = Line2D([], [], color=style.INK, marker="o", mfc="white", linestyle="none")
    style.add_legend(sheet, entries + [(hollow, "hollow: off the frontier")] * bool(behind))
    what = "accuracy, time and bytes" if trained else "time and bytes"
    caption = (
        f"The frontier of {what} after all rounds. A filled mark is one that no other beats in every respect"
    )
    several = any(own[SECONDS].margin is not None for own in means.values())
    caption += ", judged by the means; bars are 95% intervals." if several else "."
    if unfinished:
        caption += f" Left out, as unfinished: {listed([*map(plain, unfinished)])}."
    yield Chart("frontier", caption, sheet)
