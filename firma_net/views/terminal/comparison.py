"""Prints a finished comparison: a table with a column for each protocol, and the verdicts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from firma_net.results.folder import Results
from firma_net.results.metrics import (
    ACCURACY,
    COST,
    CROSS_REGION_BYTES,
    SCORES,
    SECONDS_TO_TARGET,
    Metric,
    metrics_of,
    write_target,
)
from firma_net.results.records import Run
from firma_net.results.scores import STEADY_ROUNDS
from firma_net.studies.verdict import Point, group
from firma_net.text import counted, node_name, percent, plain, server_bandwidth
from firma_net.units import format_bytes, format_dollars, format_seconds
from firma_net.views.budgets import planned_length, rounds_finished, rounds_may_differ
from firma_net.views.palette import colours
from firma_net.views.sentences import cautions, incidents, recorded_sentences, verdict_sentences
from firma_net.views.terminal.output import say, shorten, show
from firma_net.views.terminal.tables import WIDEST_LABEL, TableSection, label_cell, print_table

MAX_DETAIL = 5
MAX_SITES = 12  # that get a row each


class ComparisonRow(NamedTuple):
    name: str  # indented, unless it heads a group
    cells: list[str]  # one for each run
    detail: int = 0  # rows with a higher number are left out first, and those with 0 never


def print_comparison(console: Console, results: Results) -> None:
    """If the window is too low for all of it, the table leaves out its details, the least important first."""
    for detail in range(MAX_DETAIL, -1, -1):
        with console.capture() as capture:
            _print(console, results, detail)
        if capture.get().count("\n") < console.height:  # one line is the prompt's
            break
    _print(console, results, detail)


def _print(console: Console, results: Results, detail: int) -> None:
    runs = results.runs
    if results.interrupted:
        if not runs:
            kept = "no protocol had begun"
        elif runs[-1].by_clock:
            kept = "each score is that of the last evaluation"
        else:
            kept = "only the rounds that were finished are scored"
        say(console, f"Interrupted, so these results are partial: {kept}.", "bold yellow")
    if runs:
        first, points = runs[0], group(runs)
        alone = results.clock == "real" and len(first.nodes) == 1
        who = node_name(first.nodes[0].node) if alone else counted(len(first.clients), "client")
        plan = f"{who}, {planned_length(first.planned_rounds, first.duration)}"
        bandwidth = server_bandwidth(first.server_uplink, first.server_downlink)
        say(console, f"{plan}, seed {first.seed}; {bandwidth}", "bold")
        _print_table(console, runs, [row for row in _rows(results, points[0]) if row.detail <= detail])
        if sentences := verdict_sentences(runs):
            say(console, " ".join(sentences))
        notes = incidents(runs) + recorded_sentences(points[0]) + cautions(points)
        if not any(run.trained for run in runs):
            notes.append("Nothing was trained, so there are no scores.")
        for note in notes:
            say(console, note, bullet="- ")
    if results.folder:
        show(console, [("Results are in ", ""), (plain(str(results.folder)), "bold")])
        if results.interrupted and results.clock == "simulated":
            say(console, "The same command, with that folder as --out, goes on from the finished runs.")


def _rows(results: Results, point: Point) -> list[ComparisonRow]:
    runs = results.runs
    summaries = [run.summary() for run in runs]

    def row(name: str, key: str, write: Callable[[Any], str], detail: int = 0) -> ComparisonRow:
        return ComparisonRow(
            name, ["-" if summary[key] is None else write(summary[key]) for summary in summaries], detail
        )

    rows: list[ComparisonRow] = []
    any_stopped = any(run.stopped for run in runs)
    if any_stopped or rounds_may_differ(runs):
        rows += [ComparisonRow("Rounds", [_rounds_cell(run) for run in runs])]
    if any_stopped:
        rows += [row("  result", "partial", lambda partial: "partial" if partial else "whole")]
    if any(run.trained for run in runs):
        score = point.score
        rows += [_score_row(score.heading, score, map(score.value, runs))]
        if any(len(run.scored_clients) < len(run.clients) for run in runs):
            rows += [
                ComparisonRow(
                    "  clients scored", [f"{len(r.scored_clients):,} of {len(r.clients):,}" for r in runs]
                )
            ]
        rows += _in_common(point, runs, score)
        if not runs[0].test_is_central:
            rows += [_score_row("  on pooled test set", score, map(point.pooled_score.value, runs))]
            rows += _in_common(point, runs, point.pooled_score)
        rows += _by_site(runs, score)
        if score is ACCURACY:
            steps = "scores" if any(run.by_clock for run in runs) else "rounds"
            rows += [
                row("  worst client", "worst_accuracy", percent, 2),
                row("  Gini", "gini", "{:.3f}".format, 4),
                row(
                    f"  s.d., last {STEADY_ROUNDS} {steps}", "unsteadiness", lambda s: f"{100 * s:.2f} pt", 5
                ),
            ]
        if any(summary["consensus_distance"] is not None for summary in summaries):
            rows += [row("  consensus distance", "consensus_distance", "{:.3g}".format, 5)]
        for other in SCORES.values():
            if other is not score and any(other.figure in run.metrics for run in runs):
                rows += [
                    _score_row(other.heading, other, map(other.value, runs), 5 if score is ACCURACY else 2)
                ]
    rows += [
        row("Real time" if results.clock == "real" else "Simulated time", "simulated_seconds", format_seconds)
    ]
    parts = ["compute", "transfer", "waiting"]
    if any(summary["offline_seconds"] for summary in summaries):
        parts.append("offline")
    rows += [row(f"  mean {part}", f"{part}_seconds", format_seconds, 3) for part in parts]
    rows += [
        row("Message bytes", "message_bytes", format_bytes),
        row("  wire bytes", "wire_bytes", format_bytes),
        row("  at busiest node", "busiest_node_bytes", format_bytes),
        row("  which is", "busiest_node", lambda name: shorten(node_name(name), WIDEST_LABEL), 4),
    ]
    metrics = metrics_of(runs)
    if CROSS_REGION_BYTES in metrics:
        rows += [row("  between regions", "cross_region_bytes", format_bytes)]
    if COST in metrics:
        rows += [row("Cost", "cost", format_dollars)]
    if SECONDS_TO_TARGET in metrics:
        rows += [
            ComparisonRow(f"To reach {write_target(runs[0])}", [_target_cell(run) for run in runs]),
            row("  time", "seconds_to_target", format_seconds),
            row("  message bytes", "bytes_to_target", format_bytes, 1),
            row("  wire bytes", "wire_bytes_to_target", format_bytes, 5),
        ]
        if CROSS_REGION_BYTES in metrics:
            rows += [row("  between regions", "cross_region_bytes_to_target", format_bytes, 1)]
        if COST in metrics:
            rows += [row("  cost", "cost_to_target", format_dollars)]
    return rows


def _in_common(point: Point, runs: Sequence[Run], metric: Metric) -> list[ComparisonRow]:
    """The scores that the verdict compares, if they are not the runs' own."""
    if not point.scored_sets_differ():
        return []
    name = f"  on the {len(point.common_clients(runs[0].seed)):,} in common"
    if metric.pooled:
        name = "    of those in common"
    scores = [point.figure(run, metric) for run in runs]
    return [_score_row(name, metric, scores)]


def _score_row(
    name: str, score: Metric, values: Iterable[float | str | None], detail: int = 0
) -> ComparisonRow:
    return ComparisonRow(name, [score.write(v) if isinstance(v, float) else "-" for v in values], detail)


def _by_site(runs: Sequence[Run], score: Metric) -> list[ComparisonRow]:
    if not runs[0].has_named_sites or not 1 < len(runs[0].clients) <= MAX_SITES:
        return []
    whose = "model of" if runs[0].test_is_central else "at"
    return [
        _score_row(
            f"  {whose} {shorten(plain(same[0].node), WIDEST_LABEL)}",
            score,
            (c.metrics.get(score.figure) for c in same),
            1,
        )
        for same in zip(*(run.clients for run in runs), strict=True)
    ]


def _rounds_cell(run: Run) -> str:
    finished = rounds_finished([run])
    return f"{finished} of {run.planned_rounds:,}" if run.planned_rounds and not run.by_clock else finished


def _target_cell(run: Run) -> str:
    if not (target := run.target_round):
        return "not reached"
    return "reached" if run.by_clock else f"round {target.round}"


def _print_table(console: Console, runs: Sequence[Run], rows: Sequence[ComparisonRow]) -> None:
    colour = colours([(run.label, run.protocol) for run in runs])
    headings = [Text(), *(label_cell(run.label, f"bold {colour[run.label]}") for run in runs)]
    cells = []
    for row in rows:
        style = "" if row.name.startswith(" ") else "bold"
        cells.append([Text(text, style) for text in (row.name, *row.cells)])
    print_table(console, headings, [TableSection(cells)], ruled=True)
    show(console)
