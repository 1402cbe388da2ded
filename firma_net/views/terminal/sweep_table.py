"""Prints a finished sweep: the figures at its points, who leads where, and the break-even values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from statistics import fmean

from rich.console import Console
from rich.text import Text

from firma_net.results.metrics import SECONDS, Metric, metrics_of, write_target
from firma_net.results.records import Run
from firma_net.studies.axes import Axis, axes_of
from firma_net.studies.findings import StudyResults
from firma_net.studies.intervals import Mean
from firma_net.studies.recommendation import chosen_settings
from firma_net.studies.verdict import Point, at_equal_time, group
from firma_net.text import counted, plain
from firma_net.units import RATE, TIME, format_bytes
from firma_net.views import budgets
from firma_net.views.palette import colours
from firma_net.views.sentences import cautions, recorded_sentences, sweep_incidents
from firma_net.views.terminal.output import say, show
from firma_net.views.terminal.tables import TableSection, fits, print_table, wrappable

MAX_POINTS_IN_FULL = 8  # a larger sweep shows the figures of only SAMPLED_POINTS
SAMPLED_POINTS = 5
MAX_LISTED = 8  # break-even values of one metric, or reasons for failures


def print_sweep(console: Console, results: StudyResults) -> None:
    if results.runs:
        _SweepTables(console, results.runs).print()
        _print_break_evens(console, results)
        _print_tuning(console, results)
    stopped = Counter(f"{run.label}: {run.stopped}" for run in results.runs if run.stopped)
    failed = Counter(f"{failure.label}: {failure.error}" for failure in results.failures)
    for reasons, what in ((stopped, "stopped early"), (failed, "failed")):
        if reasons:
            _print_heading(console, f"{counted(reasons.total(), 'run')} {what}")
            _print_list(console, [f"{count} × {reason}" for reason, count in reasons.most_common()])
    if results.interrupted:
        done = f"{len(results.runs):,} of {counted(results.planned_runs, 'run')}"
        _print_heading(console, f"Interrupted after {done}. The same command goes on from there.")
    show(console)
    show(console, [(f"Results: {plain(str(results.folder))}", "")])


def _print_tuning(console: Console, results: StudyResults) -> None:
    if recommendation := results.recommendation:
        settings = chosen_settings(group(results.runs)[0])
        for heading, lines in (("Settings", settings), ("Recommendation", recommendation.sentences)):
            _print_heading(console, heading)
            for line in lines:
                say(console, line, bullet="- ")


def _print_heading(console: Console, heading: str) -> None:
    show(console)
    say(console, heading, "bold")


def _print_list(console: Console, texts: Sequence[str]) -> None:
    for text in texts[:MAX_LISTED]:
        for line in text.split("\n"):
            say(console, plain(line), bullet="  ")
    if len(texts) > MAX_LISTED:
        say(console, f"and {len(texts) - MAX_LISTED:,} more, in summary.json", bullet="  ")


def _print_break_evens(console: Console, results: StudyResults) -> None:
    if not (found := results.break_evens()):
        return
    _print_heading(console, f"Break-even along {plain(found[0].axis.key)}")
    for metric, same_metric in groupby(found, lambda pair: pair.metric):
        pairs = list(same_metric)
        shown = pairs if len(pairs) == 1 else [pair for pair in pairs if pair.crossings]
        others = Counter(
            "No break-even in this range" if pair.compared else "No value to compare at"
            for pair in pairs
            if pair not in shown
        )
        sentences = [pair.sentence() for pair in shown]
        sentences += [f"{remark} for {count} of {len(pairs)} pairs." for remark, count in others.items()]
        say(console, metric.title)
        _print_list(console, sentences)


class _SweepTables:
    def __init__(self, console: Console, runs: Sequence[Run]) -> None:
        self._console, self._runs = console, runs
        self._points, self._axes, self._metrics = group(runs), axes_of(runs), metrics_of(runs)
        self._colours = colours([(run.label, run.protocol) for run in runs])
        self._shows_rounds = budgets.rounds_may_differ(runs)
        self._equal_time = at_equal_time(runs)
        if self._equal_time:  # each point's title gives its duration
            self._metrics.remove(SECONDS)

    def print(self) -> None:
        console, points = self._console, self._points
        shown = points if len(points) <= MAX_POINTS_IN_FULL else self._sample()
        if len(shown) < len(points):
            _print_heading(console, f"{len(shown)} of {len(points):,} points; summary.json has them all")
        titles = ["", *self._metric_titles(), "busiest node"]
        if self._shows_rounds:
            titles.append("rounds")
        sections = [self._figures(point, stacked=False) for point in shown]
        if not fits(console, [wrappable(title) for title in titles], sections):
            sections = [self._figures(point, stacked=True) for point in shown]
        self._print_table(titles, sections)
        if len(shown) < len(points):
            _print_heading(console, f"Who is ahead along {plain(self._axes[-1].key)}")
            self._print_table(["", *self._metric_titles()], list(self._leaders_by_range()))
        show(console)
        say(console, self._legend(), "dim")
        _print_list(console, sweep_incidents(self._runs))
        _print_list(console, cautions(points))

    def _print_table(self, titles: Sequence[str], sections: Sequence[TableSection]) -> None:
        show(self._console)
        print_table(self._console, [wrappable(title, "bold") for title in titles], sections, least_gap=1)

    def _metric_titles(self) -> list[str]:
        """The titles give the target's value, unless the sweep varies it."""
        targets = {write_target(run) for run in self._runs}
        target = targets.pop() if len(targets) == 1 else "target"
        return [metric.title.replace("target", target) for metric in self._metrics]

    def _sample(self) -> list[Point]:
        """Picks the first and last points, both sides of the first change of leader, and some between."""
        metric = SECONDS if SECONDS in self._metrics else self._metrics[0]
        leaders = [point.verdict(metric).leader for point in self._points]
        last = len(leaders) - 1
        wanted = [0, last]
        for index, (before, after) in enumerate(pairwise(leaders)):
            if before != after:
                wanted += [index, index + 1]
                break
        wanted += [last // 4, 3 * last // 4, last // 2, last // 8]
        return [self._points[index] for index in sorted(list(dict.fromkeys(wanted))[:SAMPLED_POINTS])]

    def _figures(self, point: Point, *, stacked: bool) -> TableSection:
        rows = []
        for label, runs in point.runs.items():
            row = [wrappable(plain(label), self._colours[label])]
            row += [_figure_cell(point, label, metric, stacked) for metric in self._metrics]
            row.append(Text(_busiest_bytes(runs)))
            if self._shows_rounds:
                row.append(wrappable(budgets.rounds_finished(runs.values())))
            rows.append(row)
        if len(point.runs) > 1:
            blanks = [Text(), Text()] if self._shows_rounds else [Text()]
            leads = [_lead_cell(point, metric, stacked) for metric in self._metrics]
            rows.append([Text("ahead", "dim"), *self._leader_cells(point), *blanks])
            rows.append([Text("by", "dim"), *leads, *blanks])
        title = [_varied_values(point, self._axes), _server_rates(point)]
        if (first := point.all_runs[0]).duration:
            title.append(budgets.planned_length(first.planned_rounds, first.duration))
        return TableSection(rows, title="; ".join(filter(None, title)), notes=recorded_sentences(point))

    def _leader_cells(self, point: Point) -> list[Text]:
        cells = []
        for metric in self._metrics:
            verdict = point.verdict(metric)
            if leader := verdict.leader:
                cells.append(wrappable(plain(verdict.winner or f"({leader})"), self._colours[leader]))
            else:
                cells.append(wrappable("–" if verdict.standing == "none" else verdict.standing, "dim"))
        return cells

    def _leaders_by_range(self) -> Iterator[TableSection]:
        """Neighbouring values of the last key share a row if they have the same leaders."""
        *outer, inner = self._axes
        for title, line in groupby(self._points, lambda point: _varied_values(point, outer)):
            ordered = sorted(line, key=lambda point: inner.index(point.varied[inner.key]))
            rows = []
            for leaders, points in groupby(ordered, self._leader_cells):
                names = [inner.name(point.varied[inner.key]) for point in points]
                rows.append([wrappable(plain(_value_range(inner, names))), *leaders])
            yield TableSection(rows, title=title)

    def _legend(self) -> str:
        seeds = len({run.seed for run in self._runs})
        if seeds == 1:
            sentences = ["A leader is in brackets, since one seed establishes nothing."]
        else:
            sentences = [
                f"Means of {seeds} seeds ± 95% intervals, where the seeds differ. A leader is in brackets "
                "unless its paired interval against every rival excludes zero."
            ]
        sentences.append(
            "= marks the best where they tie, within the test set's noise or the network model's error. `by` "
            "is the lead over the next best. The busiest node's bytes are those on the wire."
        )
        if note := budgets.duration_note(self._runs):
            sentences.append(note)
        return " ".join(sentences)


def _varied_values(point: Point, axes: Sequence[Axis]) -> str:
    return plain(", ".join(f"{axis.key} = {axis.name(point.varied[axis.key])}" for axis in axes))


def _value_range(axis: Axis, names: Sequence[str]) -> str:
    if not axis.numbers or len(names) == 1:
        return ", ".join(names)
    number, _, unit = names[0].partition(" ")
    return f"{number if unit and names[-1].endswith(f' {unit}') else names[0]} to {names[-1]}"


def _server_rates(point: Point) -> str:
    def rate_range(rates: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(RATE.write(rate, 3) for rate in (min(rates), max(rates))))

    runs = point.all_runs
    up = rate_range([run.server_uplink or 0 for run in runs])
    down = rate_range([run.server_downlink or 0 for run in runs])
    return f"server {up}" if up == down else f"server {up} up, {down} down"


def _busiest_bytes(runs: Mapping[int, Run]) -> str:
    return format_bytes(fmean(run.busiest_node.moved_bytes for run in runs.values()))


def _figure_cell(point: Point, label: str, metric: Metric, stacked: bool) -> Text:
    cell, verdict = _mean_cell(point.mean(label, metric), metric, stacked), point.verdict(metric)
    return Text.assemble(("=", "bold"), cell) if verdict.standing == "tie" and label in verdict.tied else cell


def _lead_cell(point: Point, metric: Metric, stacked: bool) -> Text:
    verdict = point.verdict(metric)
    if not verdict.leader or not verdict.runner_up:
        return Text()
    if metric.lower_is_better:
        lead = point.difference(verdict.runner_up, verdict.leader, metric)
    else:
        lead = point.difference(verdict.leader, verdict.runner_up, metric)
    return _mean_cell(lead, metric, stacked, is_lead=True)


def _mean_cell(mean: Mean, metric: Metric, stacked: bool, *, is_lead: bool = False) -> Text:
    """Writes a mean and its margin in one unit, as in `12.3 ±0.4 s`, or `stacked` on two lines."""
    if mean.value is None:
        return wrappable(mean.why_missing.replace(" in ", "\nin ").replace(", ", ",\n"), "italic")
    if metric.unit in ("dollars", "number"):
        number, size, unit = metric.write(mean.value), 1.0, ""
    elif metric.is_cost:
        number, unit = metric.write(mean.value).split()
        size, unit = float(TIME.factor(unit) or 1000 ** "BkMGTP".index(unit[0])), f" {unit}"
    else:
        number, size, unit = f"{100 * mean.value:.1f}", 0.01, " pt" if is_lead else "%"
    decimals = len(number.partition(".")[2])
    margin = f" ±{mean.margin / size:.{decimals}f}" if mean.margin else ""
    if stacked and margin:
        return Text.assemble(number, unit, (f"\n{margin.strip()}{unit}", "dim"))
    return Text.assemble(number, (margin, "dim"), unit)
