"""Draws each metric against one varied key, with its bands and break-evens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from firma_net.results.metrics import STOPPED_EARLY, Metric
from firma_net.results.records import Run
from firma_net.studies.axes import Axis
from firma_net.studies.intervals import Mean, mean_of
from firma_net.studies.verdict import Point, identity
from firma_net.text import plain
from firma_net.views.report import strip, style
from firma_net.views.report.curves import draw_means, keep_to_percent
from firma_net.views.report.grid import label_key, panels_by, places_on
from firma_net.views.report.style import Chart, ProtocolStyles


@dataclass(frozen=True)
class Quantity:
    name: str
    title: str
    units: style.Units
    read: Callable[[Run], float | str]
    metric: Metric | None = None  # only a metric has winners and break-evens


def busiest_bytes(run: Run) -> float | str:
    return STOPPED_EARLY if run.stopped else run.busiest_node.moved_bytes


def trends(
    points: Sequence[Point], keys: Sequence[Axis], metrics: Sequence[Metric], styles: ProtocolStyles
) -> Iterator[Chart]:
    """Draws against the first of `keys`, with a panel for each combination of the others."""
    quantities = [
        Quantity(name=m.name, title=m.heading, units=style.UNITS[m.unit], read=m.read, metric=m)
        for m in metrics
    ]
    quantities.append(Quantity("busiest_node_bytes", "Busiest node's bytes", style.BYTES, busiest_bytes))
    # A protocol that sends nothing has no cost to compare, and would only stretch the axis.
    senders = {run.label for point in points for run in point.all_runs if run.communicates}
    for quantity in quantities:
        drawn = {
            k: protocol_style
            for k, protocol_style in styles.items()
            if k in senders or (quantity.metric and not quantity.metric.is_cost)
        }
        yield from _trend(points, keys, quantity, drawn or styles)


def _trend(
    points: Sequence[Point], keys: Sequence[Axis], quantity: Quantity, styles: ProtocolStyles
) -> Iterator[Chart]:
    key, *held = keys
    panels, cut = panels_by(points, held)
    curves = [{label: _curve(panel.points, key, label, quantity) for label in styles} for panel in panels]
    means = [mean for own in curves for curve in own.values() for mean in curve]
    values = [mean.value for mean in means if mean.value is not None]
    if not values:
        return
    found = [
        strip.crossings_of(p.points, key, quantity.metric) if quantity.metric else ([], 0) for p in panels
    ]
    crossings = [marked for marked, _ in found]
    figure, grid = style.facets([panel.title for panel in panels], 2.3 + 0.15 * max(map(len, crossings)))
    is_cost = quantity.units is not style.PERCENT
    places = places_on(key)
    for axes, own in zip(grid, curves, strict=True):
        label_key(axes.xaxis, key)
        logs = is_cost and max(values) > 8 * min(values)
        style.label_axis(axes.yaxis, quantity.title, quantity.units, values, logs=logs)
        for place, (label, curve) in enumerate(own.items()):
            shift = 0 if key.numbers else style.side_by_side(place, len(own))
            draw_means(axes, [x + shift for x in places], curve, styles[label], joined=bool(key.numbers))
    _fit(grid[0], values, is_cost, key)
    gaps = [
        {
            label: [x for x, mean in zip(places, curve, strict=True) if mean.value is None]
            for label, curve in own.items()
        }
        for own in curves
    ]
    strip.draw_strip(grid, gaps, crossings, key, styles)

    entries = style.legend_entries(styles.values(), lines=bool(key.numbers))
    seeds = max(mean.seeds for mean in means)
    caption = f"{quantity.title} against {plain(key.key)}"
    caption += f": means of {seeds} seeds, with 95% intervals." if seeds > 1 else ", for one seed."
    if any(crossings):
        entries.append((Line2D([], [], **strip.BREAK_EVEN), "break-even"))
        caption += " A bar spans where a break-even may lie, in the colours of who leads on either side."
    if (total := sum(count for _, count in found)) > sum(map(len, crossings)):
        caption += f" Of the {total:,} break-evens, only those at which the best protocol changes are marked."
    if reasons := dict.fromkeys(why for m in means if m.value is None for why in m.missing or ["not run"]):
        entries.append((Line2D([], [], color=style.INK, **strip.GAP), " or ".join(reasons)))
        caption += " A cross means that some seed has no figure there."
    style.add_legend(figure, entries)
    yield Chart(f"sweep-{quantity.name.replace('_', '-')}", caption + cut, figure)


def _curve(points: Sequence[Point], key: Axis, label: str, quantity: Quantity) -> list[Mean]:
    by_value = {identity(point.varied[key.key]): point for point in points}
    line = [by_value.get(identity(value), Point({}, {})) for value in key.values]
    if quantity.metric:
        return [point.mean(label, quantity.metric) for point in line]
    return [mean_of(map(quantity.read, point.runs.get(label, {}).values())) for point in line]


def _fit(axes: Axes, values: Sequence[float], is_cost: bool, key: Axis) -> None:
    if not is_cost:
        keep_to_percent(axes)
    elif axes.get_yscale() == "linear":
        axes.set_ylim(0, max(axes.get_ylim()[1], max(values) * 1.08))
    else:  # on a log scale, a band that reaches zero has no lower edge
        axes.set_ylim(bottom=max(axes.get_ylim()[0], min(values) / 3))
    if key.numbers:
        axes.update_datalim([(number, values[0]) for number in key.numbers])
        axes.autoscale(axis="x")
    else:
        axes.set_xlim(-0.5, len(key.values) - 0.5)
