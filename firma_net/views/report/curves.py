"""Draws what a score costs at one point: the learning curves, and the Pareto front."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from firma_net.results.metrics import BYTES, SCORES, SECONDS, Metric
from firma_net.studies.intervals import Mean, mean_of
from firma_net.studies.verdict import Point, at_equal_time, dominated
from firma_net.text import listed, plain
from firma_net.views.report import style
from firma_net.views.report.style import Chart, ProtocolStyle, ProtocolStyles

MARKS = 8  # along a line of many points


def draw_means(
    axes: Axes,
    xs: Sequence[float],
    means: Sequence[Mean],
    protocol_style: ProtocolStyle,
    *,
    joined: bool = True,
) -> None:
    """Draws a line with its 95% band, and a gap where there is no mean. An isolated mean gets a bar."""
    places = np.array(xs)
    ys = np.array([mean.value for mean in means], float)
    margins = np.array([mean.margin for mean in means], float)
    known = np.pad(~np.isnan(ys) & joined, 1)
    on_paper = axes.xaxis.get_transform().transform(places)
    stretch = np.floor(MARKS * (on_paper - on_paper.min()) / (np.ptp(on_paper) or 1))
    marked = ~(known[:-2] & known[2:]) | (np.diff(stretch, prepend=-1) > 0) | (len(ys) <= MARKS + 4)
    axes.plot(places, ys, markevery=list(marked), **(protocol_style.line if joined else protocol_style.mark))
    if not np.isnan(margins).all():
        low, high, alone = ys - margins, ys + margins, ~known[:-2] & ~known[2:]
        low[(low < 0) & (ys >= 0)] = 0  # only a user's own loss can be negative
        axes.vlines(places[alone], low[alone], high[alone], protocol_style.colour, linewidth=0.8)
        if joined:
            axes.fill_between(
                places,
                low,
                high,
                color=protocol_style.colour,
                alpha=0.16,
                linewidth=0,
                rasterized=len(ys) > 2000,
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


def learning_curves(point: Point, styles: ProtocolStyles, time: str) -> Iterator[Chart]:
    """The ranked score against time, bytes and rounds, and the loss against rounds."""
    across = {
        "time": ("simulated_seconds", time, style.SECONDS),
        "bytes": ("message_bytes", "Message bytes so far", style.BYTES),
        "rounds": ("round", "Round", style.COUNT),
    }
    yield from _curves(point, styles, point.score, across)
    if point.score is not SCORES["loss"]:
        name = "time" if any(run.by_clock for run in point.all_runs) else "rounds"
        yield from _curves(point, styles, SCORES["loss"], {name: across[name]})


def _curves(
    point: Point, styles: ProtocolStyles, score: Metric, across: dict[str, tuple[str, str, style.Units]]
) -> Iterator[Chart]:
    # For each protocol, the rounds or evaluations that all its seeds finished, with each seed's record.
    rounds = {
        label: [
            same
            for same in zip(*(run.history for run in runs.values()), strict=False)
            if all(score.figure in round.metrics for round in same)
        ]
        for label, runs in point.runs.items()
    }
    rounds = {label: found for label, found in rounds.items() if found}
    if not rounds:
        return
    means = {
        label: [mean_of(r.metrics[score.figure] for r in same) for same in found]
        for label, found in rounds.items()
    }
    seeds = max(len(runs) for runs in point.runs.values())
    by_clock = list(
        dict.fromkeys(run.label for run in point.all_runs if run.by_clock and run.label in rounds)
    )
    bands = ""
    if seeds > 1:
        bands = f": means of {seeds} seeds, with their 95% band"
        if any(len({len(run.history) for run in runs.values()}) > 1 for runs in point.runs.values()):
            bands += ", as far as every seed came"
    for name, (attribute, title, units) in across.items():
        xs = {
            label: [np.mean([getattr(r, attribute) for r in same]) for same in found]
            for label, found in rounds.items()
            if name != "rounds" or label not in by_clock
        }
        # Training alone takes next to no time, and would only stretch the axis.
        senders = point.contenders(SECONDS) if name != "rounds" else []
        silent = [label for label in xs if not xs[label][-1] or (senders and label not in senders)]
        if len(silent) == len(xs):
            continue
        figure, (axes,) = style.panels(style.COLUMN, 2.3)
        drawn = [x for label in xs if label not in silent for x in xs[label]]
        style.label_axis(
            axes.xaxis,
            title,
            units,
            drawn,
            logs=name != "rounds" and _far_apart({label: xs[label] for label in xs if label not in silent}),
            whole=not units[0][0],
        )
        for label in xs:
            curve = means[label]
            if label in silent:
                axes.axhline(curve[-1].value or 0, **styles[label].level)
            else:
                draw_means(axes, xs[label], curve, styles[label])
        if (target := point.first_run.target) is not None and point.first_run.target_metric == score.figure:
            draw_target(axes, target)
        values = [mean.value or 0 for label in xs for mean in means[label]]
        logs = None if score.lower_is_better else False
        style.label_axis(axes.yaxis, f"Mean client {score.title}", style.UNITS[score.unit], values, logs=logs)
        if score.unit == "fraction":
            keep_to_percent(axes)
        style.add_legend(figure, style.legend_entries(styles[label] for label in xs))
        caption = f"{score.heading} against {name}{bands}."
        if silent:
            caption += f" A horizontal line is the final {score.title} of {listed([*map(plain, silent)])}."
        if name == "rounds" and by_clock:
            caption += f" Left out, as having no rounds: {listed([*map(plain, by_clock)])}."
        yield Chart(f"{score.name.replace('_', '-')}-{name}", caption, figure)


def _far_apart(xs: dict[str, list[float]]) -> bool:
    ends = [curve[-1] for curve in xs.values() if curve[-1]]
    return max(ends) > 8 * min(ends)


def frontier(point: Point, styles: ProtocolStyles, time: str) -> Iterator[Chart]:
    score = point.score
    trained = any(point.mean(label, score).value is not None for label in point.runs)
    if at_equal_time(point.all_runs):
        if not trained:
            return
        planes, what = [(BYTES, score)], f"{score.title} and bytes at equal time"
    elif trained:
        planes = [(SECONDS, score), (BYTES, score), (SECONDS, BYTES)]
        what = f"{score.title}, time and bytes at the end of the runs"
    else:
        planes, what = [(SECONDS, BYTES)], "time and bytes at the end of the runs"
    metrics = list(dict.fromkeys(metric for plane in planes for metric in plane))
    means = {label: {m: point.mean(label, m) for m in metrics} for label in point.contenders(BYTES)}
    alone = {label: point.mean(label, score).value for label in point.runs if label not in means}
    alone = {label: value for label, value in alone.items() if value is not None}
    unfinished = [label for label, own in means.items() if any(mean.value is None for mean in own.values())]
    means = {label: own for label, own in means.items() if label not in unfinished}
    if len(means) < 2:
        return
    values = {label: {m: mean.value or 0 for m, mean in own.items()} for label, own in means.items()}
    costs = {
        label: {m: v if m.lower_is_better else -v for m, v in own.items()} for label, own in values.items()
    }
    behind = dominated({label: list(own.values()) for label, own in costs.items()})
    titles = {
        SECONDS: (time, style.SECONDS),
        BYTES: ("Message bytes", style.BYTES),
        score: (f"Final {score.title}", style.UNITS[score.unit]),
    }
    figure, grid = style.panels(style.PAGE if len(planes) > 1 else style.COLUMN, 2.1, len(planes), 3)
    for axes, (x, y) in zip(grid, planes, strict=True):
        for axis, metric in ((axes.xaxis, x), (axes.yaxis, y)):
            style.label_axis(
                axis,
                *titles[metric],
                (own[metric] for own in values.values()),
                logs=None if metric.is_cost else False,
            )
        inner = dominated({label: [own[x], own[y]] for label, own in costs.items()})
        steps = sorted((own[x], own[y]) for label, own in values.items() if label not in inner)
        axes.step(*zip(*steps, strict=True), where="post", color="#bbbbbb", linewidth=0.8)
        for label, own in means.items():
            fill = "none" if label in behind else styles[label].colour
            place, errors = (values[label][x], values[label][y]), (own[y].margin, own[x].margin)
            axes.errorbar(*place, *errors, **styles[label].mark, ms=6, mfc=fill, mew=1.1, elinewidth=0.8)
        for label, value in alone.items() if y is score else ():
            axes.axhline(value or 0, **styles[label].level)
        # Linear cost axes start at zero, so that a small gap does not seem large.
        linear = axes.get_xscale() == "linear", axes.get_yscale() == "linear" and y.is_cost
        axes.update_datalim([(0, 0)], *linear)
        axes.margins(0.08)
    entries = style.legend_entries((styles[label] for label in means), lines=False)
    entries += [(Line2D([], [], **styles[label].level), styles[label].name) for label in alone]
    if behind:
        hollow = Line2D([], [], color=style.INK, marker="o", mfc="white", linestyle="none")
        entries.append((hollow, "hollow: off the frontier"))
    style.add_legend(figure, entries)
    caption = f"The frontier of {what}. A filled mark is one that no other beats in every respect"
    several = any(own[BYTES].margin is not None for own in means.values())
    caption += ", judged by the means; bars are 95% intervals." if several else "."
    if alone:
        caption += f" A horizontal line is {listed([*map(plain, alone)])}, which sends nothing."
    if unfinished:
        caption += f" Left out, as unfinished: {listed([*map(plain, unfinished)])}."
    yield Chart("frontier", caption, figure)
