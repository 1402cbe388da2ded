"""What the page says and shows, and in which order."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from firma_net.results.folder import Results
from firma_net.results.metrics import ACCURACY, metrics_of
from firma_net.studies.axes import axes_of
from firma_net.studies.findings import Failure, StudyResults
from firma_net.studies.grid import describe
from firma_net.studies.verdict import Point, group, identity
from firma_net.units import FRACTION
from firma_net.views.report import answer, curves, nodes
from firma_net.views.report.activity import has_logs, read_activities
from firma_net.views.report.style import Chart, looks_of, noting_stops, short
from firma_net.views.report.table import table_of
from firma_net.views.report.timeline import timeline
from firma_net.views.report.trends import trends
from firma_net.views.report.winners import winner_maps
from firma_net.views.text import counted, listed, plain, server_bandwidth

TIMELINES, REASONS = 12, 5
SCENARIO_CHARACTERS = 40_000
Section = tuple[
    str, str, Iterator[Chart]
]  # a title, a sentence, and figures that are drawn as they are taken


def _failure(failure: Failure) -> str:
    """Of a traceback, only the last line."""
    where = f" at {describe(failure.varied)}" if failure.varied else ""
    return f"{failure.label}{where}: " + failure.error.strip().rpartition("\n")[2]


class Outline:
    def __init__(self, results: Results, folder: Path) -> None:
        self._results, self._runs, self._folder = results, results.runs, folder
        self._points, self._metrics = group(self._runs), metrics_of(self._runs)
        self._ranked = answer.by_importance(self._points, self._metrics)
        self._looks = looks_of(self._runs)
        self._time = "Real time" if results.clock == "real" else "Simulated time"
        self._logged = has_logs(folder)
        self._axes = axes_of(self._runs)
        # The first lies along the bottom of a figure: numbers go before categories, and many before few.
        varying = (axis for axis in self._axes if len(axis.values) > 1)
        self._keys = sorted(varying, key=lambda axis: (not axis.numbers, -len(axis.values)))
        self._seeds = len({run.seed for run in self._runs})
        self._focus = self._middle_point()
        firsts = {id(next(iter(runs.values()))) for runs in self._focus.runs.values()}
        numbered = {number: run for number, run in enumerate(self._runs) if id(run) in firsts}
        self.activities = read_activities(folder, numbered)
        self.title = plain(folder.resolve().name)
        if len(self._points) == self._seeds == 1:
            self.answer = answer.of_run(self._runs, self._metrics)
        else:
            self.answer = answer.of_sweep(self._points, self._keys, self._ranked)
        self.table = table_of(self._points, self._axes, self._metrics, self._looks, self._time)

    def _middle_point(self) -> Point:
        """Of the points with the most protocols, the one nearest to the middle of every axis."""
        offsets = [
            {identity(value): abs(place - len(axis.values) // 2) for place, value in enumerate(axis.values)}
            for axis in self._axes
        ]

        def rank(point: Point) -> tuple[int, int]:
            pairs = zip(self._axes, offsets, strict=True)
            return -len(point.runs), sum(own[identity(point.varied[axis.key])] for axis, own in pairs)

        return min(self._points, key=rank)

    @property
    def subtitle(self) -> str:
        def extent(numbers: set[int], noun: str) -> str:
            return f"{min(numbers):,} to " * (len(numbers) > 1) + counted(max(numbers), noun)

        runs = self._runs
        parts = [
            extent({len(r.clients) for r in runs}, "client") if runs[0].clients else "the server alone",
            extent({r.planned_rounds for r in runs}, "round"),
        ]
        parts += [counted(len(self._points), "point")] * (len(self._points) > 1)
        parts += [counted(self._seeds, "seed") if self._seeds > 1 else f"seed {runs[0].seed}"]
        if len(rates := {(run.server_uplink, run.server_downlink) for run in runs}) == 1:
            parts.append(server_bandwidth(*rates.pop()))
        if ACCURACY not in self._metrics:
            parts.append("no accuracies")
        elif len({run.target_accuracy for run in runs}) == 1:
            parts.append(f"target {FRACTION.write(runs[0].target_accuracy)}")
        return " · ".join(parts)

    @property
    def warnings(self) -> list[str]:
        found = ["This was interrupted, so the results are partial."] * self._results.interrupted
        stopped = Counter(f"{run.label}: {run.stopped}" for run in self._runs if run.stopped)
        failed = Counter(
            map(_failure, self._results.failures if isinstance(self._results, StudyResults) else ())
        )
        for reasons, what in ((stopped, "stopped early"), (failed, "failed, and left no figures")):
            lines = [
                short(reason, 400) + f" ({n} runs)" * (n > 1) for reason, n in reasons.most_common(REASONS)
            ]
            lines += ["summary.json has the rest."] * (len(reasons) > REASONS)
            found += ["\n".join([f"{counted(reasons.total(), 'run')} {what}:", *lines])] * bool(reasons)
        return found

    @property
    def traced(self) -> str:
        if self._logged:
            return "each round, training, message and outage"
        return f"the rounds and outages of seed {self.activities[0].run.seed}{self._at(self._focus)}"

    @property
    def varied(self) -> str:
        keys = [f"{plain(axis.key)} ({counted(len(axis.values), 'value')})" for axis in self._axes]
        return listed(keys, len(keys))

    @property
    def scenario(self) -> str:
        file = self._folder / "scenario.yaml"
        if not file.is_file():
            return "The folder has no scenario.yaml."
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        return text[:SCENARIO_CHARACTERS] + "\n… scenario.yaml has the rest." * (
            len(text) > SCENARIO_CHARACTERS
        )

    def users_text(self) -> str:
        """All that figures may show of what the user typed."""
        names = {
            node.node for runs in self._focus.runs.values() for run in runs.values() for node in run.nodes
        }
        return "".join([*self._looks, *names, *(axis.key + "".join(axis.names) for axis in self._axes)])

    def _at(self, point: Point) -> str:
        values = [f"{plain(axis.key)} = {plain(axis.name(point.varied[axis.key]))}" for axis in self._axes]
        return f" at {listed(values, len(values))}" if values else ""

    def sections(self) -> Iterator[Section]:
        points, looks, time, focus = self._points, self._looks, self._time, self._focus
        keys = self._keys
        if len(keys) > 1:
            yield "Who wins where", "", winner_maps(points, keys, self._ranked, looks)
        if keys:
            yield f"Against {plain(keys[0].key)}", "", trends(points, keys, self._ranked, looks)
        lead = (
            f"The figures from here on are those{self._at(focus)}, in the middle of the sweep."
            if keys
            else ""
        )
        looks = noting_stops(looks, (run for runs in focus.runs.values() for run in runs.values()))
        title = "Accuracy and its cost" if ACCURACY in self._metrics else "Time and bytes"
        yield (
            title,
            lead,
            itertools.chain(
                curves.accuracy_curves(focus, looks, time),
                nodes.client_accuracy(focus, looks),
                curves.frontier(focus, looks, time),
            ),
        )
        yield (
            "Where time and bytes go",
            "",
            itertools.chain(nodes.time_split(focus, looks, time), nodes.node_bytes(focus, looks)),
        )
        lead = f"The first {TIMELINES} protocols are shown. " * (len(self.activities) > TIMELINES)
        if not self._logged:
            lead += (
                "This folder has no log of messages. For a full timeline and trace, report on a run of"
                " “firma-net simulate” or “estimate”, with any varied values given as --set."
            )
        yield "Timeline", lead, timeline(self.activities[:TIMELINES], self._looks, time, logged=self._logged)
