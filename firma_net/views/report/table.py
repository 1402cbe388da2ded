"""Fills the page's table, which has a row for each protocol at each point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from firma_net.results.metrics import BYTES, NOT_REACHED, POOLED_ACCURACY, SECONDS, Metric
from firma_net.results.records import Run
from firma_net.studies.axes import Axis
from firma_net.studies.intervals import Mean, mean_of
from firma_net.studies.verdict import Point
from firma_net.text import node_name, percent, plain
from firma_net.units import RATE, format_bytes
from firma_net.views import budgets
from firma_net.views.report.grid import spread
from firma_net.views.report.style import ProtocolStyles, short
from firma_net.views.report.trends import busiest_bytes
from firma_net.views.sentences import recorded_sentences

MAX_ROWS = 2000
_DETAILS: dict[str, tuple[str, Callable[[float], str]]] = {
    "clients_scored": ("Clients scored", "{:,}".format),
    "worst_accuracy": ("Worst client", percent),
    "wire_bytes": ("Wire bytes", format_bytes),
}


class SummaryCell(NamedTuple):
    text: str
    aside: str = ""
    kind: str = ""  # its CSS class


class SummaryRow(NamedTuple):
    name: str
    colour: str
    cells: list[SummaryCell]


class PointRows(NamedTuple):
    values: list[str]  # of the varied keys
    rows: list[SummaryRow]
    notes: list[str]


@dataclass(frozen=True)
class SummaryTable:
    varied: list[str]
    headings: list[str]
    blocks: list[PointRows]
    note: str


def table_of(
    points: Sequence[Point],
    axes: Sequence[Axis],
    metrics: Sequence[Metric],
    styles: ProtocolStyles,
    time: str,
) -> SummaryTable:
    shown = spread(points, MAX_ROWS // len(styles))
    seeds = len({seed for point in points for runs in point.runs.values() for seed in runs})
    alone = len(points) == seeds == 1
    shows_rounds = any(budgets.rounds_may_differ(point.all_runs) for point in points)
    blocks = []
    for point in shown:
        winners = {metric: point.verdict(metric).winner for metric in metrics}
        rows = []
        for label, by_seed in point.runs.items():
            runs, name = list(by_seed.values()), plain(label)
            if alone:
                if runs[0].stopped:
                    name += f" (stopped {budgets.stopping_place(runs[0])})"
                cells = _figures_of(point, runs[0], metrics)
            else:
                cells = [_cell(point.mean(label, m), m.write, won=winners[m] == label) for m in metrics]
                cells.append(_cell(mean_of(map(busiest_bytes, runs)), BYTES.write))
                if len(runs) < seeds:
                    name += f" ({len(runs)} of {seeds} seeds)"
            if shows_rounds:
                cells.insert(0, SummaryCell(budgets.rounds_finished(runs)))
            rows.append(SummaryRow(name, styles[label].colour, [*cells, _server(runs)]))
        values = [plain(axis.name(point.varied[axis.key])) for axis in axes]
        blocks.append(PointRows(values, rows, notes=recorded_sentences(point)))
    columns: Sequence[Metric | str] = metrics
    if alone:
        columns = _single_columns(metrics)
    headings = [
        _DETAILS[c][0] if isinstance(c, str) else time if c is SECONDS else c.heading for c in columns
    ]
    if shows_rounds:
        headings.insert(0, "Rounds")
    note = "The busiest node's bytes are those on the wire, both ways."
    if (score := points[0].score) in metrics and not points[0].first_run.test_is_central:
        own = f"{score.heading} is on each client's own test samples"
        note = f"{own}, and pooled {score.title} on everyone's. {note}"
    if seeds > 1:
        note = f"Means ± 95% intervals; bold is a winner beyond the noise. {note}"
    if len(points) > 1 and len(points) * len(styles) > 10:
        note = f"The table scrolls. {note}"
    if len(shown) < len(points):
        note += f" Of {len(points):,} points, {len(shown):,} are listed, evenly spread; summary.json has all."
    return SummaryTable(
        varied=[plain(axis.key) for axis in axes],
        headings=[*headings, "Busiest node", "Server's bandwidth"],
        blocks=blocks,
        note=note,
    )


def _single_columns(metrics: Sequence[Metric]) -> list[Metric | str]:
    """A single comparison's columns: metrics, and after some of them keys of the summary."""
    columns: list[Metric | str] = []
    for metric in metrics:
        columns.append(metric)
        if metric.pooled:
            columns += (
                ["clients_scored", "worst_accuracy"] if metric is POOLED_ACCURACY else ["clients_scored"]
            )
        elif metric is BYTES:
            columns.append("wire_bytes")
    return columns


def _figures_of(point: Point, run: Run, metrics: Sequence[Metric]) -> list[SummaryCell]:
    """A run that stopped early keeps its figures here, since its row says that it stopped."""
    summary, cells = run.summary(), []
    for column in _single_columns(metrics):
        if isinstance(column, str):
            value, write, why, aside = summary[column], _DETAILS[column][1], "none", ""
        else:
            value, write, why = column.value(run), column.write, NOT_REACHED if column.to_target else "none"
            compared = point.figure(run, column) if not column.is_cost and point.scored_sets_differ() else ""
            aside = "" if isinstance(compared, str) else f"{write(compared)} in common"
        cells.append(SummaryCell(why, kind="missing") if value is None else SummaryCell(write(value), aside))
    busiest = short(node_name(summary["busiest_node"] or ""), 16)
    return [*cells, SummaryCell(format_bytes(summary["busiest_node_bytes"]), busiest)]


def _cell(mean: Mean, write: Callable[[float], str], *, won: bool = False) -> SummaryCell:
    if mean.value is None:
        return SummaryCell(mean.why_missing, kind="missing")
    return SummaryCell(
        write(mean.value), f"± {write(mean.margin)}" if mean.margin else "", "winner" if won else ""
    )


def _server(runs: Sequence[Run]) -> SummaryCell:
    if not runs[0].has_server:
        return SummaryCell("no server", kind="missing")
    (up, down), *others = {(run.server_uplink, run.server_downlink) for run in runs}
    if others or up is None or down is None:
        return SummaryCell("differs by seed" if others else "real network", kind="missing")
    if up == down:
        return SummaryCell(RATE.write(up, 3))
    return SummaryCell(f"↑ {RATE.write(up, 3)}", f"↓ {RATE.write(down, 3)}")
