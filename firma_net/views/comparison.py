"""The table at the end: a column for each protocol, in as many blocks as the width calls for."""

import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells
from rich.console import Console

from firma_net.results.folder import Results
from firma_net.results.metrics import STEADY_ROUNDS
from firma_net.results.records import Run
from firma_net.units import FRACTION, format_bytes, format_seconds
from firma_net.views.palette import colours
from firma_net.views.terminal import pad, say, shorten, show
from firma_net.views.text import counted, node_name, percent, plain, server_bandwidth
from firma_net.views.verdict import caveats, verdict

Row = tuple[str, list[str]]  # a name, indented unless it heads a group, and a cell for each run
GAP = 2
WIDEST_NAME = 16  # longer labels wrap, and longer site names are shortened


def print_comparison(console: Console, results: Results) -> None:
    runs = results.runs
    show(console)
    if results.interrupted:
        kept = "only the rounds that were finished are scored" if runs else "no protocol had begun"
        say(console, f"Interrupted, so these results are partial: {kept}.", "bold yellow")
    if runs:
        first = runs[0]
        alone = results.clock == "real" and len(first.nodes) == 1
        who = node_name(first.nodes[0].node) if alone else counted(len(first.clients), "client")
        plan = f"{who}, {counted(first.planned_rounds, 'round')}"
        bandwidth = server_bandwidth(first.server_uplink, first.server_downlink)
        say(console, f"{plan}, seed {first.seed}; {bandwidth}", "bold")
        _print_table(console, runs, _rows(results))
        if sentences := verdict(runs):
            say(console, " ".join(sentences))
        for caveat in caveats(runs):
            say(console, caveat, bullet="- ")
        if all(_accuracy(run) is None for run in runs):
            if results.clock != "real" and any(run.history for run in runs):
                say(console, "Nothing was trained, so there are no accuracies.", "dim", bullet="- ")
        elif len(sentences) > 1:
            advice = "This is one seed; `firma-net sweep --seeds 5` shows whether the gaps hold."
            say(console, advice, "dim", bullet="- ")
    if results.folder:
        show(console, [("Results are in ", ""), (plain(str(results.folder)), "bold")])


def _accuracy(run: Run) -> float | None:
    return run.history[-1].accuracy if run.history else None


def _rows(results: Results) -> list[Row]:
    runs = results.runs
    summaries = [run.summary() for run in runs]

    def row(name: str, key: str, write: Callable[[Any], str]) -> Row:
        return name, ["-" if summary[key] is None else write(summary[key]) for summary in summaries]

    rows: list[Row] = []
    if any(run.stopped for run in runs):
        rows += [("Rounds", [f"{len(run.history):,} of {run.planned_rounds:,}" for run in runs])]
        rows += [row("  result", "partial", lambda partial: "partial" if partial else "whole")]
    if trained := any(_accuracy(run) is not None for run in runs):
        rows += [
            row("Accuracy", "accuracy", percent),
            row("  worst client", "worst_accuracy", percent),
            row("  Gini", "gini", "{:.3f}".format),
            row("  on pooled test set", "pooled_accuracy", percent),
            row(f"  s.d., last {STEADY_ROUNDS} rounds", "unsteadiness", lambda s: f"{100 * s:.2f} pt"),
        ]
    rows += [
        row("Real time" if results.clock == "real" else "Simulated time", "simulated_seconds", format_seconds)
    ]
    parts = ["compute", "transfer", "waiting", *["offline"] * any(s["offline_seconds"] for s in summaries)]
    rows += [row(f"  mean {part}", f"{part}_seconds", format_seconds) for part in parts]
    rows += [
        row("Message bytes", "message_bytes", format_bytes),
        row("  wire bytes", "wire_bytes", format_bytes),
        row("  busiest node", "busiest_node", lambda name: shorten(node_name(name), WIDEST_NAME)),
        row("  its wire bytes", "busiest_node_bytes", format_bytes),
    ]
    if trained:
        rows += [
            (f"To reach {FRACTION.write(runs[0].target_accuracy)}", [_target_round(s) for s in summaries]),
            row("  time", "seconds_to_target", format_seconds),
            row("  message bytes", "bytes_to_target", format_bytes),
            row("  wire bytes", "wire_bytes_to_target", format_bytes),
        ]
    return rows


def _target_round(summary: dict[str, Any]) -> str:
    if summary["round_to_target"] is None:
        return "not reached"
    return f"round {summary['round_to_target']}{' (warm-up)' * summary['target_in_warm_up']}"


def _print_table(console: Console, runs: Sequence[Run], rows: Sequence[Row]) -> None:
    colour = colours([(run.label, run.protocol) for run in runs])
    margin = max(len(name) for name, _ in rows)
    headings = [_wrapped(plain(run.label)) for run in runs]
    widths = [
        GAP + max(map(cell_len, [*heading, *(cells[column] for _, cells in rows)]))
        for column, heading in enumerate(headings)
    ]
    for block in _blocks(widths, console.width - margin):
        show(console)
        for words in itertools.zip_longest(*(headings[column] for column in block), fillvalue=""):
            styled = [
                (pad(word, widths[column], right=True), f"bold {colour[runs[column].label]}")
                for column, word in zip(block, words, strict=True)
            ]
            show(console, [(" " * margin, ""), *styled])
        show(console, [("─" * (margin + sum(widths[column] for column in block)), "dim")])
        for name, cells in rows:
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
