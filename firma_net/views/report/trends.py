"""Each metric against one varied key, with its bands and break-evens."""

from collections.abc import Callable, Iterator, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from firma_net.results.records import Run
from firma_net.studies.axes import Axis
from firma_net.studies.break_even import Crossing, break_evens
from firma_net.studies.statistics import STOPPED_EARLY, Mean, Metric, Point, identity, mean_of
from firma_net.views.report import style
from firma_net.views.report.curves import draw_means, keep_to_percent
from firma_net.views.report.grid import label_key, panels_by, places_on
from firma_net.views.report.style import Chart, Looks
from firma_net.views.text import plain

MARKED_CROSSINGS = 3
_BREAK_EVEN = {"color": style.INK, "linewidth": 0.7, "linestyle": (0, (3, 2))}


def busiest_bytes(run: Run) -> float | str:
    return STOPPED_EARLY if run.stopped else max(node.sent_bytes + node.received_bytes for node in run.nodes)


def trends(
    points: Sequence[Point], axes: Sequence[Axis], metrics: Sequence[Metric], looks: Looks
) -> Iterator[Chart]:
    """Against the first of `axes`, with a panel for each combination of the others."""
    for metric in metrics:
        title = metric.title.capitalize() if metric.is_cost else "Final accuracy"
        yield from _trend(points, axes, looks, metric.name, title, metric.read, metric)
    yield from _trend(points, axes, looks, "busiest_node_bytes", "Busiest node's bytes", busiest_bytes, None)


def _trend(
    points: Sequence[Point],
    keys: Sequence[Axis],
    looks: Looks,
    name: str,
    title: str,
    read: Callable[[Run], float | str],
    metric: Metric | None,
) -> Iterator[Chart]:
    key, *held = keys
    is_cost = not metric or metric.is_cost
    panels, cut = panels_by(points, held)
    # What exchanges nothing has no cost to compare, and would only stretch the axis.
    silent = {
        label
        for p in points
        for label, runs in p.runs.items()
        if is_cost and any(r.topology == "none" for r in runs.values())
    }
    labels = [label for label in looks if label not in silent or len(silent) == len(looks)]
    curves = [{label: _curve(panel.points, key, label, read) for label in labels} for panel in panels]
    means = [mean for own in curves for curve in own.values() for mean in curve]
    values = [mean.value for mean in means if mean.value is not None]
    if not values:
        return
    across = 2 if len(panels) in (2, 4) else 3
    sheet, grid = style.panels(
        style.PAGE if held else style.COLUMN,
        2.1 if held else 2.3,
        len(panels),
        across,
        sharex=True,
        sharey=True,
    )
    units = style.PERCENT if not is_cost else style.SECONDS if "seconds" in name else style.BYTES
    for axes, panel, own in zip(grid, panels, curves, strict=True):
        label_key(axes.xaxis, key)
        style.label_axis(axes.yaxis, title, units, values, logs=None if is_cost else False)
        axes.set_title(panel.title, size=7)
        for label, curve in own.items():
            draw_means(
                axes,
                places_on(key),
                curve,
                looks[label],
                joined=bool(key.numbers),
                shift=_shift(key, labels, label),
            )
    _fit(grid[0], values, is_cost, key)
    gaps = [label for label in labels if any(m.value is None for own in curves for m in own[label])]
    if gaps:
        _mark_gaps(grid, curves, gaps, key, looks)
    marked = [
        _mark_crossings(axes, p.points, key, metric) for axes, p in zip(grid, panels, strict=True) if metric
    ]
    style.label_outer(grid, across)

    entries = style.keys((looks[label] for label in labels), lines=bool(key.numbers))
    extra: list[tuple[Artist, str]] = [(Line2D([], [], **_BREAK_EVEN), "break-even")] * any(marked)  # type: ignore[arg-type]
    reasons = dict.fromkeys(
        reason for mean in means if mean.value is None for reason in mean.missing or ["not run"]
    )
    if gaps:
        extra.append((Line2D([], [], color=style.INK, marker="x", linestyle="none"), " or ".join(reasons)))
    style.add_legend(sheet, entries + extra)
    seeds = max(mean.seeds for mean in means)
    caption = f"{title} against {plain(key.key)}"
    caption += (
        f"; means of {seeds} seeds with 95% intervals." if seeds > 1 else "; one seed, so no intervals."
    )
    caption += " Grey is where a break-even may lie." * any(
        c.interval or c.value is None for own in marked for c in own
    )
    caption += " A cross at the top stands for a value at which some seed has no figure." * bool(gaps)
    yield Chart(f"sweep-{name.replace('_', '-')}", caption + cut, sheet)


def _curve(points: Sequence[Point], key: Axis, label: str, read: Callable[[Run], float | str]) -> list[Mean]:
    runs = {identity(point.varied[key.key]): point.runs.get(label, {}) for point in points}
    return [mean_of(map(read, runs.get(identity(value), {}).values())) for value in key.values]


def _shift(key: Axis, labels: Sequence[str], label: str) -> float:
    """Within a category, protocols stand side by side."""
    return 0 if key.numbers else 0.6 * ((labels.index(label) + 0.5) / len(labels) - 0.5)


def _fit(axes: Axes, values: Sequence[float], is_cost: bool, key: Axis) -> None:
    if not is_cost:
        keep_to_percent(axes)
    elif axes.get_yscale() == "linear":
        axes.set_ylim(0, max(axes.get_ylim()[1], max(values) * 1.08))
    else:  # a band that reaches zero has no lower edge here
        axes.set_ylim(bottom=max(axes.get_ylim()[0], min(values) / 3))
    places = places_on(key)
    axes.update_datalim([(places[0], values[0]), (places[-1], values[0])])
    axes.autoscale(axis="x")
    if not key.numbers:
        axes.set_xlim(-0.5, len(places) - 0.5)


def _mark_gaps(
    grid: Sequence[Axes],
    curves: Sequence[dict[str, list[Mean]]],
    labels: Sequence[str],
    key: Axis,
    looks: Looks,
) -> None:
    """In a strip above all figures, with a row for each protocol."""
    row = min(0.05, 0.3 / len(labels))
    strip = row * (len(labels) + 0.5)
    scale = grid[0].yaxis.get_transform()
    low, high = scale.transform(grid[0].get_ylim())
    ticks = [tick for tick in grid[0].get_yticks() if low <= scale.transform([tick])[0] <= high]
    grid[0].set_yticks(ticks)
    grid[0].set_yticks(
        [t for t in grid[0].get_yticks(minor=True) if scale.transform([t])[0] <= high], minor=True
    )
    grid[0].set_ylim(*scale.inverted().transform([low, low + (high - low) / (1 - strip)]))
    for axes, own in zip(grid, curves, strict=True):
        for place, label in enumerate(labels):
            xs = [x for x, mean in zip(places_on(key), own[label], strict=True) if mean.value is None]
            height = [1 - row * (place + 0.6)] * len(xs)
            axes.plot(xs, height, "x", color=looks[label].colour, transform=axes.get_xaxis_transform())


def _mark_crossings(axes: Axes, points: Sequence[Point], key: Axis, metric: Metric) -> list[Crossing]:
    crossings = [crossing for pair in break_evens(points, key, metric) for crossing in pair.crossings]
    if len(crossings) > MARKED_CROSSINGS:  # then only those at which the lead over all changes hands
        numbers = dict(zip(map(identity, key.values), key.numbers or (), strict=True))
        leaders = {numbers[identity(point.varied[key.key])]: point.verdict(metric).leader for point in points}
        crossings = [
            c for c in crossings if [*map(leaders.get, c.between)] == [c.leader_below, c.leader_above]
        ]
        crossings = crossings if len(crossings) <= MARKED_CROSSINGS else []
    left, right = axes.get_xlim()
    for place, crossing in enumerate(crossings):
        if doubt := crossing.between if crossing.value is None else crossing.interval:
            low, high = doubt
            axes.axvspan(
                left if low is None else low, right if high is None else high, color="#0000000f", linewidth=0
            )
        if crossing.value is not None:
            axes.axvline(crossing.value, **_BREAK_EVEN)  # type: ignore[arg-type]
            on_right = (axes.transData + axes.transAxes.inverted()).transform((crossing.value, 1))[0] < 0.65
            axes.annotate(
                key.write(crossing.value),
                (crossing.value, 0.8 - 0.09 * place),
                (3 if on_right else -3, 0),
                axes.get_xaxis_transform(),
                "offset points",
                ha="left" if on_right else "right",
                size=7,
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
            )
    axes.set_xlim(left, right)
    return crossings
