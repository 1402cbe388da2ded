"""A finished sweep in the terminal: the figures at its points, who leads where, and the break-even values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from firma_net.results.metrics import SECONDS, Metric, metrics_of
from firma_net.results.records import Run
from firma_net.studies.axes import Axis, axes_of
from firma_net.studies.findings import StudyResults
from firma_net.studies.intervals import Mean
from firma_net.studies.verdict import Point, group
from firma_net.units import FRACTION, RATE, TIME, format_bytes
from firma_net.views.palette import colours
from firma_net.views.sentences import cautions
from firma_net.views.text import counted, plain

MOST_IN_FULL = 8  # points; of a larger sweep only SAMPLES are
SAMPLES = 5
MOST_LISTED = 8  # break-even values of one metric, or reasons for failures
WIDEST_CELL = 28
Row = Sequence[Text]
Section = tuple[str, Sequence[Row]]  # a heading across all columns, and its rows


def show_sweep(console: Console, results: StudyResults) -> None:
    if results.runs:
        _Tables(console, results.runs).show()
        _show_break_evens(console, results)
    stopped = Counter(f"{run.label}: {run.stopped}" for run in results.runs if run.stopped)
    failed = Counter(f"{failure.label}: {failure.error}" for failure in results.failures)
    for reasons, what in ((stopped, "stopped early"), (failed, "failed")):
        if reasons:
            console.print(f"\n{counted(reasons.total(), 'run')} {what}", style="bold")
            _list(console, [f"{count} × {reason}" for reason, count in reasons.most_common()])
    if results.interrupted:
        done = f"{len(results.runs):,} of {counted(results.planned_runs, 'run')}"
        console.print(f"\nInterrupted after {done}. The same command goes on from there.", style="bold")
    console.print(f"\nResults: {plain(str(results.folder))}", soft_wrap=True)


def _list(console: Console, texts: Sequence[str]) -> None:
    more = [f"and {len(texts) - MOST_LISTED:,} more, in summary.json"] * (len(texts) > MOST_LISTED)
    for text in [*texts[:MOST_LISTED], *more]:
        console.print(Padding("\n".join(map(plain, text.split("\n"))), (0, 0, 0, 2), expand=False))


def _show_break_evens(console: Console, results: StudyResults) -> None:
    for place, (metric, each) in enumerate(groupby(found := results.break_evens(), lambda b: b.metric)):
        if not place:
            console.print(f"\nBreak-even along {plain(found[0].axis.key)}", style="bold")
        pairs = list(each)
        shown = pairs if len(pairs) == 1 else [pair for pair in pairs if pair.crossings]
        sentences = [pair.sentence() for pair in shown]
        rest = Counter(bool(pair.compared) for pair in pairs if pair not in shown)
        remarks = {True: "No break-even in this range", False: "No value to compare at"}
        sentences += [f"{remarks[kind]} for {count} of {len(pairs)} pairs." for kind, count in rest.items()]
        console.print(metric.title)
        _list(console, sentences)


class _Tables:
    def __init__(self, console: Console, runs: Sequence[Run]) -> None:
        self._console, self._runs = console, runs
        self._points, self._axes, self._metrics = group(runs), axes_of(runs), metrics_of(runs)
        self._verdicts = [[point.verdict(metric) for metric in self._metrics] for point in self._points]
        self._colours = colours([(run.label, run.protocol) for run in runs])
        self._places = [{a.key: a.name(point.varied[a.key]) for a in self._axes} for point in self._points]

    def show(self) -> None:
        console, count = self._console, len(self._points)
        target, *others = {FRACTION.write(run.target_accuracy) for run in self._runs}
        titles = [metric.title.replace("target", "target" if others else target) for metric in self._metrics]
        chosen = range(count) if count <= MOST_IN_FULL else self._samples()
        if len(chosen) < count:
            console.print(f"\n{len(chosen)} of {count:,} points; summary.json has them all", style="bold")
        heads, sections = ["", *titles, "busiest node"], [self._figures(place, False) for place in chosen]
        if sum(_widths(heads, sections)) + 2 * (len(heads) - 1) > console.width:
            sections = [self._figures(place, True) for place in chosen]
        self._print(heads, sections)
        if len(chosen) < count:
            console.print(f"\nWho is ahead along {plain(self._axes[-1].key)}", style="bold")
            self._print(["", *titles], list(self._stretches()))
        console.print(f"\n{self._legend()}", style="dim")
        _list(console, cautions(self._points))

    def _samples(self) -> list[int]:
        """The ends, both sides of the first changes in who is fastest, and others spread between."""
        fastest = [verdicts[self._metrics.index(SECONDS)].leader for verdicts in self._verdicts]
        last = len(fastest) - 1
        flips = [
            n + side for n, pair in enumerate(pairwise(fastest)) if len(set(pair)) > 1 for side in (0, 1)
        ]
        spread = [last // 4, 3 * last // 4, last // 2, last // 8]
        return sorted(list(dict.fromkeys([0, last, *flips[:2], *spread]))[:SAMPLES])

    def _figures(self, place: int, stacked: bool) -> Section:
        point = self._points[place]
        rows = [
            [
                Text(plain(label), self._colours[label]),
                *(_figure(point.mean(label, metric), metric, stacked) for metric in self._metrics),
                Text(_busiest(runs)),
            ]
            for label, runs in point.runs.items()
        ]
        if len(point.runs) > 1:
            leads = [_lead(point, metric, stacked) for metric in self._metrics]
            rows += [
                [Text("ahead", "dim"), *self._leaders(place), Text()],
                [Text("by", "dim"), *leads, Text()],
            ]
        return "; ".join(filter(None, [_where(self._places[place]), _server(point)])), rows

    def _leaders(self, place: int) -> list[Text]:
        return [
            Text(plain(v.leader if v.winner else f"({v.leader})"), self._colours[v.leader])
            if v.leader
            else Text("–" if v.standing == "none" else v.standing, "dim")
            for v in self._verdicts[place]
        ]

    def _stretches(self) -> Iterator[Section]:
        """Neighbouring values of the last key that have the same leaders share a row."""
        *outer, inner = self._axes
        places = range(len(self._points))
        for heading, line in groupby(
            places, lambda n: _where({a.key: self._places[n][a.key] for a in outer})
        ):
            ordered = sorted(line, key=lambda n: inner.names.index(self._places[n][inner.key]))
            rows = [
                [Text(plain(_span(inner, [self._places[n][inner.key] for n in same]))), *leaders]
                for leaders, same in groupby(ordered, self._leaders)
            ]
            yield heading, rows

    def _legend(self) -> str:
        seeds = len({run.seed for run in self._runs})
        ending = (
            "A tie is within the test set's noise or the network model's error. `by` is the lead over the "
            "next best. The busiest node's bytes are those on the wire."
        )
        if seeds == 1:
            return f"A leader is in brackets, since one seed establishes nothing. {ending}"
        return (
            f"Means of {seeds} seeds ± 95% intervals, where the seeds differ. A leader is in brackets "
            f"unless its paired interval against every rival excludes zero. {ending}"
        )

    def _print(self, titles: Sequence[str], sections: Sequence[Section]) -> None:
        """The sections' columns line up, and the widest wrap until all fit."""
        widths = _widths(titles, sections)
        gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= self._console.width else 1
        while sum(widths) + gap * (len(widths) - 1) > self._console.width and max(widths) > 4:
            widths[widths.index(max(widths))] -= 1
        header = [Text(title, "bold") for title in titles]
        for heading, rows in [("", [header]), *sections]:
            if heading or rows[0] is header:
                self._console.print(Text(f"\n{plain(heading)}".rstrip("\n"), "bold"))
            table = Table.grid(padding=(0, gap, 0, 0))
            for place, width in enumerate(widths):
                table.add_column(width=width, justify="right" if place else "left", overflow="fold")
            for row in rows:
                table.add_row(*row)
            self._console.print(table)


def _widths(titles: Sequence[str], sections: Sequence[Section]) -> list[int]:
    columns = zip(*(row for _, rows in sections for row in rows), strict=True)
    lines = ([line for cell in cells for line in cell.plain.split("\n")] for cells in columns)
    return [
        min(max(1, *map(cell_len, [*title.split(), *texts])), WIDEST_CELL)
        for title, texts in zip(titles, lines, strict=True)
    ]


def _where(names: Mapping[str, str]) -> str:
    return ", ".join(f"{key} = {name}" for key, name in names.items())


def _span(axis: Axis, names: Sequence[str]) -> str:
    if not axis.numbers or len(names) == 1:
        return ", ".join(names)
    number, _, unit = names[0].partition(" ")
    return f"{number if unit and names[-1].endswith(f' {unit}') else names[0]} to {names[-1]}"


def _server(point: Point) -> str:
    runs = [run for by_seed in point.runs.values() for run in by_seed.values()]
    up, down = (
        " to ".join(dict.fromkeys(RATE.write(rate, 3) for rate in (min(rates), max(rates))))
        for rates in ([run.server_uplink or 0 for run in runs], [run.server_downlink or 0 for run in runs])
    )
    return f"server {up}" if up == down else f"server {up} up, {down} down"


def _busiest(runs: Mapping[int, Run]) -> str:
    most = [run.busiest_node.moved_bytes for run in runs.values()]
    return format_bytes(sum(most) / len(most))


def _lead(point: Point, metric: Metric, stacked: bool) -> Text:
    verdict = point.verdict(metric)
    if not verdict.leader or not verdict.runner_up:
        return Text()
    more, less = (
        (verdict.runner_up, verdict.leader) if metric.is_cost else (verdict.leader, verdict.runner_up)
    )
    return _figure(point.difference(more, less, metric), metric, stacked, lead=True)


def _figure(mean: Mean, metric: Metric, stacked: bool, *, lead: bool = False) -> Text:
    """A mean and its margin in one unit, as in `12.3 ±0.4 s`, or `stacked` on two lines."""
    if mean.value is None:
        return Text(mean.why_missing.replace(" in ", "\nin ").replace(", ", ",\n"), "italic")
    if metric.is_cost:
        number, unit = metric.write(mean.value).split()
        size, unit = float(TIME.factor(unit) or 1000 ** "BkMGTP".index(unit[0])), f" {unit}"
    else:
        number, size, unit = f"{100 * mean.value:.1f}", 0.01, " pt" if lead else "%"
    margin = f" ±{mean.margin / size:.{len(number.partition('.')[2])}f}" if mean.margin else ""
    if stacked and margin:
        return Text.assemble(number, unit, (f"\n{margin.strip()}{unit}", "dim"))
    return Text.assemble(number, (margin, "dim"), unit)
