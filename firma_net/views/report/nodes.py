"""Draws the nodes' scores, time and bytes at one point."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from firma_net.results.node_stats import State
from firma_net.results.records import NodeRecord, Run
from firma_net.studies.verdict import Point
from firma_net.units import format_seconds
from firma_net.views.report import style
from firma_net.views.report.style import Chart, ProtocolStyles

# States are mostly grey, since hues stand for protocols. They differ in lightness, so they print in grey.
SHADES = {
    State.COMPUTE: "#1b2430",
    State.TRANSFER: "#8d9aab",
    State.WAITING: "#e4e8ed",
    State.OFFLINE: "#f5d33f",
}
NAMED_NODES = 24  # past this many, nodes are ranked and not named
DRAWN_CLIENTS = 200


def state_entries(states: Sequence[State]) -> list[style.LegendEntry]:
    return [(Patch(color=SHADES[state], linewidth=0), state.name.lower()) for state in states]


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, size=7.5)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)


def _seed_note(point: Point) -> str:
    seeds = max(map(len, point.runs.values()))
    return f", as means of {seeds} seeds" if seeds > 1 else ""


def client_scores(point: Point, styles: ProtocolStyles) -> Iterator[Chart]:
    score, name = point.score, point.score.figure
    scores = {
        label: np.sort([c.metrics[name] for run in runs.values() for c in run.clients if name in c.metrics])
        for label, runs in point.runs.items()
    }
    scores = {label: found for label, found in scores.items() if len(found)}
    if not scores:
        return
    names = [textwrap.fill(styles[label].name, 30) for label in scores]
    width = style.COLUMN if max(map(len, names)) <= 16 else style.PAGE
    figure, (axes,) = style.panels(width, max(0.6 + 0.3 * len(scores), 2.3 if len(scores) > 2 else 0))
    for row, (label, ranked) in enumerate(scores.items()):
        drawn = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), DRAWN_CLIENTS)).round().astype(int)]
        # Steps of the golden ratio spread neighbours in rank evenly over the row.
        heights = row + 0.56 * ((np.arange(len(drawn)) * 0.618 + 0.5) % 1 - 0.5)
        axes.plot(drawn, heights, **styles[label].mark, ms=3.6 if len(drawn) < 40 else 2.2, mew=0, alpha=0.8)
        axes.vlines(ranked.mean(), row - 0.38, row + 0.38, style.INK, linewidth=1.1, zorder=3)
    _name_rows(axes, names)
    style.label_axis(axes.xaxis, f"A client's final {score.title}", style.UNITS[score.unit], ())
    mean = Line2D([], [], color=style.INK, marker="|", markersize=8, mew=1.1, linestyle="none")
    style.add_legend(figure, [(mean, "mean")])
    whose = "the central" if point.first_run.test_is_central else "its own"
    caption = f"Each client's {score.title} on {whose} test samples"
    caption += ", with all seeds pooled" if _seed_note(point) else ""
    if max(map(len, scores.values())) > DRAWN_CLIENTS:
        caption += f"; {DRAWN_CLIENTS} are drawn, evenly by rank from the lowest to the highest"
    yield Chart(f"client-{name.replace('_', '-')}", f"{caption}.", figure)


def time_split(point: Point, styles: ProtocolStyles, time: str) -> Iterator[Chart]:
    seconds = {
        state: np.array(
            [
                fmean(
                    getattr(c, f"{state.name.lower()}_seconds")
                    for r in runs.values()
                    for c in r.clients or r.nodes
                )
                for runs in point.runs.values()
            ]
        )
        for state in SHADES
    }
    totals = np.sum(list(seconds.values()), axis=0)
    if not totals.any():
        return
    names = [textwrap.fill(styles[label].name, 30) for label in point.runs]
    figure, (amounts, shares) = style.panels(
        style.PAGE, 0.55 + (0.3 if "\n" in "".join(names) else 0.24) * len(names), 2, 2, sharey=True
    )
    for axes, scale in ((amounts, 1), (shares, np.where(totals > 0, totals, 1))):
        left = np.zeros(len(names))
        for state, spent in seconds.items():
            axes.barh(range(len(names)), spent / scale, 0.68, left, color=SHADES[state], linewidth=0)
            left = left + spent / scale
        _name_rows(axes, names)
    style.label_axis(amounts.xaxis, time, style.SECONDS, totals)
    style.label_axis(shares.xaxis, "Share of the run", style.PERCENT, ())
    for row, total in enumerate(totals):
        amounts.annotate(
            format_seconds(total), (total, row), (3, 0), textcoords="offset points", va="center", size=7
        )
    amounts.set_xlim(0, totals.max() * 1.2)
    shares.set_xlim(0, 1)
    style.add_legend(figure, state_entries([state for state, spent in seconds.items() if spent.any()]))
    yield Chart("time", f"Where the mean client's time goes{_seed_note(point)}.", figure)


def _per_node(runs: Mapping[int, Run], read: Callable[[NodeRecord], float]) -> NDArray[np.float64]:
    means: NDArray[np.float64] = np.mean([[*map(read, run.nodes)] for run in runs.values()], axis=0)
    return means


def node_bytes(point: Point, styles: ProtocolStyles) -> Iterator[Chart]:
    talking = {label: runs for label, runs in point.runs.items() if any(r.wire_bytes for r in runs.values())}
    if not any(run.clients for runs in talking.values() for run in runs.values()):
        return  # nothing was sent, or these are the results of a server's site alone
    totals = {label: _per_node(runs, lambda n: n.moved_bytes) for label, runs in talking.items()}
    firsts = {label: next(iter(runs.values())) for label, runs in talking.items()}
    clients = [client.node for client in next(iter(firsts.values())).clients]
    named = len(clients) <= NAMED_NODES
    figure, (axes,) = style.panels(style.PAGE, 2.3)
    everything = np.concatenate(list(totals.values()))
    style.label_axis(axes.yaxis, "Sent and received", style.BYTES, everything, logs=None)
    count = len(clients)
    stars = [label for label, run in firsts.items() if run.has_server]
    server = count if named else count * 1.12
    for place, (label, total) in enumerate(totals.items()):
        own, protocol_style = total[:count], styles[label]
        shift = style.side_by_side(place, len(totals))
        if named:
            axes.plot(np.arange(count) + shift, own, **protocol_style.mark, ms=4.5)
        else:
            axes.plot(
                np.arange(1, count + 1),
                np.sort(own)[::-1],
                **protocol_style.line,
                markevery=(place * (count // 8) // len(totals), count // 8),
            )
        if label in stars:
            shift = shift if named else style.side_by_side(stars.index(label), len(stars)) * count / 8
            axes.plot(server + shift, total[-1], **protocol_style.mark, ms=6)
    if named:
        ticks, names = [*map(float, range(count))], [style.short(name, 16) for name in clients]
        axes.grid(False, axis="x")
        for column in range(0, count + 1 if stars else count, 2):
            axes.axvspan(column - 0.5, column + 0.5, color="#f7f7f7", linewidth=0, zorder=0)
    else:
        ticks = [*np.linspace(0, count, 5).round().clip(1)]
        names = [f"{tick:,.0f}" for tick in ticks]
    slanted = style.SLANTED if max(map(len, names)) * len(names) > 80 else {}
    right = count - 1.0 if named else count
    if stars:
        ticks, names, right = [*ticks, server], [*names, "server"], server
    axes.set_xticks(ticks, names, **slanted)
    axes.set_xlabel("Node" if named else "Clients, ranked from the busiest")
    axes.set_xlim(-0.5 if named else -count / 50, right + max(0.5, count / 25))
    axes.set_ymargin(0.08)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, everything.max() * 1.08)
    style.add_legend(figure, style.legend_entries((styles[label] for label in totals), lines=not named))
    caption = f"Each node's bytes on the wire, with headers and what was sent twice{_seed_note(point)}."
    yield Chart("node-bytes", caption, figure)
