"""The table at the end: a column for each protocol, in as many blocks as the width calls for."""

import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console

from firma_net.results.folder import Results
from firma_net.results.metrics import ACCURACY
from firma_net.results.records import Run
from firma_net.results.scores import STEADY_ROUNDS
from firma_net.studies.verdict import Point, group
from firma_net.units import FRACTION, format_bytes, format_seconds
from firma_net.views.palette import colours
from firma_net.views.sentences import cautions, incidents, verdict_sentences
from firma_net.views.terminal.output import pad, say, shorten, show
from firma_net.views.text import counted, node_name, percent, plain, server_bandwidth

MOST_DETAIL = 5
GAP = 2
WIDEST_NAME = 16  # longer labels wrap, and longer site names are shortened


class Row(NamedTuple):
    name: str  # indented, unless it heads a group
    cells: list[str]  # one for each run
    detail: int = 0  # 0 is always shown


def print_comparison(console: Console, results: Results) -> None:
    """If the window is too low for all of it, the table leaves out its details, the least important first."""
    for detail in range(MOST_DETAIL, -1, -1):
        with console.capture() as capture:
            _print(console, results, detail)
        if capture.get().count("\n") < console.height:  # one line is the prompt's
            break
    _print(console, results, detail)


def _print(console: Console, results: Results, detail: int) -> None:
    runs = results.runs
    if results.interrupted:
        kept = "only the rounds that were finished are scored" if runs else "no protocol had begun"
        say(console, f"Interrupted, so these results are partial: {kept}.", "bold yellow")
    if runs:
        first, points = runs[0], group(runs)
        alone = results.clock == "real" and len(first.nodes) == 1
        who = node_name(first.nodes[0].node) if alone else counted(len(first.clients), "client")
        plan = f"{who}, {counted(first.planned_rounds, 'round')}"
        bandwidth = server_bandwidth(first.server_uplink, first.server_downlink)
        say(console, f"{plan}, seed {first.seed}; {bandwidth}", "bold")
        _print_table(console, runs, [row for row in _rows(results, points[0]) if row.detail <= detail])
        if sentences := verdict_sentences(runs):
            say(console, " ".join(sentences))
        notes = incidents(runs) + cautions(points)
        if not any(run.trained for run in runs):
            notes.append("Nothing was trained, so there are no accuracies.")
        for note in notes:
            say(console, note, bullet="- ")
    if results.folder:
        show(console, [("Results are in ", ""), (plain(str(results.folder)), "bold")])


def _rows(results: Results, point: Point) -> list[Row]:
    runs = results.runs
    summaries = [run.summary() for run in runs]

    def row(name: str, key: str, write: Callable[[Any], str], detail: int = 0) -> Row:
        return Row(
            name, ["-" if summary[key] is None else write(summary[key]) for summary in summaries], detail
        )

    rows: list[Row] = []
    if any(run.stopped for run in runs):
        rows += [Row("Rounds", [f"{len(run.history):,} of {run.planned_rounds:,}" for run in runs])]
        rows += [row("  result", "partial", lambda partial: "partial" if partial else "whole")]
    if trained := any(run.trained for run in runs):
        rows += [row("Accuracy", "accuracy", percent)]
        if any(len(run.scored_clients) < len(run.clients) for run in runs):
            rows += [
                Row("  clients scored", [f"{len(r.scored_clients):,} of {len(r.clients):,}" for r in runs])
            ]
        if point.scored_sets_differ():
            shared = [point.figure(run, ACCURACY) for run in runs]
            name = f"  on the {len(point.common_clients(runs[0].seed)):,} in common"
            rows += [Row(name, ["-" if isinstance(score, str) else percent(score) for score in shared])]
        rows += [
            row("  on pooled test set", "pooled_accuracy", percent),
            row("  worst client", "worst_accuracy", percent, 2),
            row("  Gini", "gini", "{:.3f}".format, 4),
            row(f"  s.d., last {STEADY_ROUNDS} rounds", "unsteadiness", lambda s: f"{100 * s:.2f} pt", 5),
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
        row("  which is", "busiest_node", lambda name: shorten(node_name(name), WIDEST_NAME), 4),
    ]
    if trained:
        rows += [
            Row(f"To reach {FRACTION.write(runs[0].target_accuracy)}", [_target_round(s) for s in summaries]),
            row("  time", "seconds_to_target", format_seconds),
            row("  message bytes", "bytes_to_target", format_bytes, 1),
            row("  wire bytes", "wire_bytes_to_target", format_bytes, 5),
        ]
    return rows


def _target_round(summary: dict[str, Any]) -> str:
    if summary["round_to_target"] is None:
        return "not reached"
    return f"round {summary['round_to_target']}"


def _print_table(console: Console, runs: Sequence[Run], rows: Sequence[Row]) -> None:
    colour = colours([(run.label, run.protocol) for run in runs])
    margin = max(len(name) for name, _, _ in rows)
    headings = [_wrapped(plain(run.label)) for run in runs]
    widths = [
        GAP + max(map(cell_len, [*heading, *(cells[column] for _, cells, _ in rows)]))
        for column, heading in enumerate(headings)
    ]
    for block in _blocks(widths, console.width - margin):
        for words in itertools.zip_longest(*(headings[column] for column in block), fillvalue=""):
            styled = [
                (pad(word, widths[column], right=True), f"bold {colour[runs[column].label]}")
                for column, word in zip(block, words, strict=True)
            ]
            show(console, [(" " * margin, ""), *styled])
        show(console, [("─" * (margin + sum(widths[column] for column in block)), "dim")])
        for name, cells, _ in rows:
            figures = "".join(pad(cells[column], widths[column], right=True) for column in block)
            show(console, [(pad(name, margin) + figures, "" if name.startswith(" ") else "bold")])
        show(console)


def _wrapped(label: str) -> list[str]:
    return [part for line in textwrap.wrap(label, WIDEST_NAME) for part in chop_cells(line, WIDEST_NAME)]


def _blocks(widths: Sequence[int], room: int) -> list[range]:
    """The fewest blocks of columns, even in number, that each fit."""
    count = len(widths)
    for parts in range(1, count + 1):
        size = math.ceil(count / parts)
        blocks = [range(start, min(start + size, count)) for start in range(0, count, size)]
        if all(sum(widths[column] for column in block) <= room for block in blocks):
            break
    return blocks
