"""Puts the page's text, table and figures in order."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from firma_net.errors import InputError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.metrics import metrics_of, write_target
from firma_net.scenario.draft import Draft
from firma_net.studies.axes import axes_of
from firma_net.studies.findings import Failure, StudyResults
from firma_net.studies.grid import describe
from firma_net.studies.recommendation import chosen_settings, recommend
from firma_net.studies.verdict import Point, group, identity
from firma_net.text import counted, listed, plain, server_bandwidth
from firma_net.units import format_seconds
from firma_net.views.budgets import planned_length
from firma_net.views.report import answer, curves, nodes
from firma_net.views.report.activity import has_logs, read_activities
from firma_net.views.report.sites import site_table
from firma_net.views.report.style import Chart, mark_stopped, short, styles_of
from firma_net.views.report.table import table_of
from firma_net.views.report.timeline import timeline
from firma_net.views.report.trends import trends
from firma_net.views.report.winners import winner_maps

TIMELINES, REASONS = 12, 5
SCENARIO_CHARACTERS = 40_000


class PageSection(NamedTuple):
    title: str
    lead: str  # a sentence under the title
    charts: Iterator[Chart]  # each is drawn only when it is taken


def _count_range(numbers: set[int], noun: str) -> str:
    most = counted(max(numbers), noun)
    return f"{min(numbers):,} to {most}" if len(numbers) > 1 else most


def _failure(failure: Failure) -> str:
    """Words a failure, with only the last line of a traceback."""
    where = f" at {describe(failure.varied)}" if failure.varied else ""
    return f"{failure.label}{where}: " + failure.error.strip().rpartition("\n")[2]


class Outline:
    def __init__(self, results: StudyResults, folder: Path) -> None:
        self._results, self._runs, self._folder = results, results.runs, folder
        self._points, self._metrics = group(self._runs), metrics_of(self._runs)
        self._ranked = answer.by_importance(self._points, self._metrics)
        self._styles = styles_of(self._runs)
        self._time = "Real time" if results.clock == "real" else "Simulated time"
        self._logged = has_logs(folder)
        self._axes = axes_of(self._runs)
        # The first key is a figure's x-axis. Numeric keys come first, and then those with more values.
        varying = (axis for axis in self._axes if len(axis.values) > 1)
        self._keys = sorted(varying, key=lambda axis: (not axis.numbers, -len(axis.values)))
        self._seeds = len({run.seed for run in self._runs})
        self._focus = self._middle_point()
        firsts = {id(next(iter(runs.values()))) for runs in self._focus.runs.values()}
        numbered = {number: run for number, run in enumerate(self._runs) if id(run) in firsts}
        self.activities = read_activities(folder, numbered)
        self.title = plain(self._scenario_name() or folder.resolve().name)
        self.sites = site_table(self._focus)
        if len(self._points) == self._seeds == 1:
            self.answer = answer.of_run(self._runs, self._metrics)
        else:
            self.answer = answer.of_sweep(self._points, self._keys, self._ranked)
        if advice := recommend(self._focus):
            self.answer = answer.Answer(
                advice.sentences, [*chosen_settings(self._focus), *chain(*self.answer)]
            )
        self.table = table_of(self._points, self._axes, self._metrics, self._styles, self._time)

    def _scenario_name(self) -> str:
        """A folder of format 1 has none."""
        with contextlib.suppress(InputError):
            return str(Draft.read(self._folder / "scenario.yaml").data.get("name") or "")
        return ""

    @property
    def protocols(self) -> list[tuple[str, str]]:
        """Each label, and in a line what its protocol is."""
        lines = {}
        for run in self._runs:
            known = BUILT_IN.get(run.protocol)
            what = known.summary if known else f"your own protocol, {run.protocol.rpartition(':')[2]}"
            coded = f", sent as {run.codec}" if run.codec not in (None, "float32") else ""
            lines[plain(run.label)] = plain(f"{what}{coded}.")
        return list(lines.items())

    def _middle_point(self) -> Point:
        """Picks, from the points with the most protocols, the one nearest to the middle of every axis."""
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
        runs = self._runs
        parts = [
            _count_range({len(r.clients) for r in runs}, "client") if runs[0].clients else "the server alone"
        ]
        parts += self._planned_lengths()
        if len(self._points) > 1:
            parts.append(counted(len(self._points), "point"))
        parts += [counted(self._seeds, "seed") if self._seeds > 1 else f"seed {runs[0].seed}"]
        if len(rates := {(run.server_uplink, run.server_downlink) for run in runs}) == 1:
            parts.append(server_bandwidth(*rates.pop()))
        if self._focus.score not in self._metrics:
            parts.append("no scores")
        elif len({run.target for run in runs}) == 1 and runs[0].target is not None:
            parts.append(f"target {write_target(runs[0])}")
        return " · ".join(parts)

    def _planned_lengths(self) -> list[str]:
        if len(lengths := {(run.planned_rounds, run.duration) for run in self._runs}) == 1:
            return [planned_length(*lengths.pop())]
        parts = []
        if rounds := {run.planned_rounds for run in self._runs if run.planned_rounds}:
            parts.append(_count_range(rounds, "round"))
        if durations := {run.duration for run in self._runs if run.duration}:
            ends = dict.fromkeys(map(format_seconds, (min(durations), max(durations))))
            parts.append(f"a duration of {' to '.join(ends)}")
        return parts

    @property
    def warnings(self) -> list[str]:
        found = ["This was interrupted, so the results are partial."] if self._results.interrupted else []
        stopped = Counter(f"{run.label}: {run.stopped}" for run in self._runs if run.stopped)
        failed = Counter(map(_failure, self._results.failures))
        for reasons, what in ((stopped, "stopped early"), (failed, "failed, and left no figures")):
            if not reasons:
                continue
            lines = [f"{counted(reasons.total(), 'run')} {what}:"]
            for reason, count in reasons.most_common(REASONS):
                lines.append(f"{short(reason, 400)} ({count} runs)" if count > 1 else short(reason, 400))
            if len(reasons) > REASONS:
                lines.append("summary.json has the rest.")
            found.append("\n".join(lines))
        return found

    @property
    def traced(self) -> str:
        by_clock = {activity.run.by_clock for activity in self.activities}
        steps = [name for clocked, name in ((False, "round"), (True, "evaluation")) if clocked in by_clock]
        if self._logged:
            return f"each {listed([*steps, 'training', 'message', 'outage'], 5)}"
        return (
            f"each {listed([*steps, 'outage'])} of seed {self.activities[0].run.seed}{self._at(self._focus)}"
        )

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
        if len(text) > SCENARIO_CHARACTERS:
            return f"{text[:SCENARIO_CHARACTERS]}\n… scenario.yaml has the rest."
        return text

    def users_text(self) -> str:
        """Returns all of the user's text that figures may show, so that fonts can be found for it."""
        names = {
            node.node for runs in self._focus.runs.values() for run in runs.values() for node in run.nodes
        }
        return "".join([*self._styles, *names, *(axis.key + "".join(axis.names) for axis in self._axes)])

    def _at(self, point: Point) -> str:
        values = [f"{plain(axis.key)} = {plain(axis.name(point.varied[axis.key]))}" for axis in self._axes]
        return f" at {listed(values, len(values))}" if values else ""

    def sections(self) -> Iterator[PageSection]:
        points, styles, time, focus = self._points, self._styles, self._time, self._focus
        keys = self._keys
        if len(keys) > 1:
            yield PageSection("Who wins where", "", winner_maps(points, keys, self._ranked, styles))
        lead = ""
        if keys:
            yield PageSection(f"Against {plain(keys[0].key)}", "", trends(points, keys, self._ranked, styles))
            lead = f"The figures from here on are those{self._at(focus)}, in the middle of the sweep."
        styles = mark_stopped(styles, focus.all_runs)
        charts = itertools.chain(
            curves.learning_curves(focus, styles, time),
            nodes.client_scores(focus, styles),
            curves.frontier(focus, styles, time),
        )
        yield PageSection(
            f"{focus.score.heading} and its cost" if focus.score in self._metrics else "Time and bytes",
            lead,
            charts,
        )
        charts = itertools.chain(nodes.time_split(focus, styles, time), nodes.node_bytes(focus, styles))
        yield PageSection("Where time and bytes go", "", charts)
        lead = f"The first {TIMELINES} protocols are shown. " if len(self.activities) > TIMELINES else ""
        if not self._logged:
            lead += (
                "This folder has no log of messages. For a full timeline and trace, report on a run of"
                " “firma-net simulate” or “estimate”, with any varied values given as --set."
            )
        if unlogged := [plain(each.run.label) for each in self.activities if each.run.too_many_to_log]:
            lead += (
                f"{listed(unlogged, 9)} sent too many messages to log. For a timeline and a full trace,"
                " run again with --set max_logged_messages=unlimited."
            )
        shown = [each for each in self.activities[:TIMELINES] if not each.run.too_many_to_log]
        yield PageSection("Timeline", lead, timeline(shown, self._styles, time, logged=self._logged))
