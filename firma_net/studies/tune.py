"""Chooses each protocol's settings on validation rows by successive halving, and compares the winners."""

import csv
import io
import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from firma_net.errors import InputError, RunError
from firma_net.results import metrics
from firma_net.results.logs import escape_formula
from firma_net.results.metrics import SCORES, Metric
from firma_net.results.records import Tuning
from firma_net.runtime.monitor import LEAST_ROUNDS
from firma_net.scenario.draft import Draft, Overrides, Source
from firma_net.scenario.model import Scenario, SweepSettings
from firma_net.settings import nearest
from firma_net.studies import halving, search_space
from firma_net.studies.findings import StudyResults, whole
from firma_net.studies.grid import Grid, check_each
from firma_net.studies.progress import SweepProgress
from firma_net.studies.sweep import Sweeper

GOALS = {"time": metrics.SECONDS_TO_TARGET, "bytes": metrics.BYTES_TO_TARGET, "cost": metrics.COST_TO_TARGET}
DEFAULT_SEEDS = 3
VALIDATION_SHARE = 0.2
FINALISTS = 2
# Each rung's share of a run's length, and the part of its candidates that goes on.
RUNGS = ((0.2, 1 / 4), (0.5, 1 / 3), (1.0, 0))
MAX_EXTENSIONS = 4  # steps past the default range of learning rates
Watch = Callable[[str], AbstractContextManager[SweepProgress]]


def tune(
    scenario: Source,
    goal: str = "metric",
    vary: Overrides = (),
    *,
    seeds: int | None = None,
    overrides: Overrides = (),
    out: str | Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    cluster: str | None = None,
) -> StudyResults:
    """Tune each protocol of `scenario` for its `metric`, or for the `time`, `bytes` or `cost` to its target.

    `vary` replaces the default space, as in `{"learning_rate": "0.001..1:7:log"}`. The results are the
    winners' runs on the full data, each with its `tuning`. With `out`, that folder gets `tuned.yaml`.
    """
    search = Search(Draft.read(scenario).changed(overrides), goal, vary, seeds)
    return whole(search.run(out=Path(out) if out else None, workers=workers, device=device, cluster=cluster))


class Search:
    """Point k of a rung holds each protocol's kth remaining candidate."""

    def __init__(self, draft: Draft, goal: str, vary: Overrides, seeds: int | None) -> None:
        draft = replace(draft, data={key: value for key, value in draft.data.items() if key != "sweep"})
        seeded = draft.changed({"sweep.seeds": DEFAULT_SEEDS if seeds is None else seeds}, "--seeds")
        self._scenario = scenario = seeded.check()
        self._seeds, self._goal = (scenario.sweep or SweepSettings()).seeds, _goal(scenario, goal)
        protocols = scenario.protocols
        spaces = (
            search_space.given_spaces(protocols, vary)
            if vary
            else [search_space.default_space(options, for_cost=self._goal.is_cost) for options in protocols]
        )
        self._protocols, self._spaces = zip(*search_space.without_repeats(protocols, spaces), strict=True)
        self._left = list(map(search_space.candidates, self._spaces))
        self._extensions = 0 if vary else MAX_EXTENSIONS
        self._stage, self._missed_target = 0, [False] * len(self._protocols)
        self._rows: list[tuple[int, dict[str, Any]]] = []  # each with its protocol's number
        fixed: dict[str, Any] = {f"training.{key}": None for key in scenario.training.for_protocols}
        if scenario.data.in_memory:
            fixed["data.source"] = scenario.data.source
        if scenario.data.holds_out_test_rows and scenario.data.test_seed is None:
            fixed["data.test_seed"] = scenario.seed  # or one seed's validation rows are another's test rows
        self._draft = draft.changed(
            fixed | {"data.validation_share": None} if scenario.data.source else fixed
        )

    def run(self, watch: Watch = lambda _: nullcontext(SweepProgress()), **machine: Any) -> StudyResults:
        """`watch` gets each stage's title. Ctrl-C in the search raises; later, it gives partial results."""
        with Sweeper(self._rung(), training=True, **machine) as sweeper:
            for share, kept in RUNGS:
                if max(map(len, self._left)) > (FINALISTS if share < 1 else 1):
                    self._run_stage(sweeper, watch, share, kept)
            for _ in range(self._extensions):
                if not self._add_rates_past_the_edge():
                    break
                self._run_stage(sweeper, watch, 1.0, 0, "Learning rates past the edge of the range")
            return self._compare_winners(sweeper, watch)

    def _run_stage(self, sweeper: Sweeper, watch: Watch, share: float, kept: float, title: str = "") -> None:
        # Where two rungs would be equally long, the second then finds the first one's runs stored.
        length = min(max(share, LEAST_ROUNDS / (self._scenario.rounds or math.inf)), 1)
        tasks = sweeper.tasks(self._rung())
        tasks = [task for task in tasks if task.varied["candidate"] < self._count(task.options.label)]
        most = max(map(len, self._left))
        with watch(title or f"Up to {most:,} candidates a protocol, for {length:.0%} of a run") as progress:
            results = sweeper.run(
                [task.shortened(length) if length < 1 else task for task in tasks], progress
            )
        if results.interrupted:
            raise KeyboardInterrupt
        self._stage += 1
        self._keep_best(results, kept, FINALISTS if share < 1 else 1)

    def _add_rates_past_the_edge(self) -> bool:
        """A range that ends too soon would handicap its protocol. Returns whether any was widened."""
        for space, left in zip(self._spaces, self._left, strict=True):
            left += search_space.widen_rates(space, left[0])
        return any(len(left) > 1 for left in self._left)

    def _count(self, label: str) -> int:
        """How many of a protocol's candidates are to be run. A lone one has nothing to prove."""
        (left,) = (left for own, left in zip(self._protocols, self._left, strict=True) if own.label == label)
        return len(left) if len(left) > 1 else 0

    def _rung(self) -> Grid:
        share = self._scenario.data.validation_share or VALIDATION_SHARE
        draft = self._draft.changed({"data.validation_share": share} if self._scenario.data.source else {})
        points = []

        def add(varied: dict[str, Any], place: int) -> None:
            own = (left[min(place, len(left) - 1)] for left in self._left)
            entries = list(map(search_space.entry, self._protocols, own))
            points.append((varied, draft.changed({"protocols": entries}, "--vary").check()))

        places = range(max(map(len, self._left)))
        check_each((({"candidate": place}, place) for place in places), add, "the search")
        return Grid(draft, {}, 1, tuple(points))

    def _keep_best(self, results: StudyResults, part: float, least: int) -> None:
        for number, (options, left) in enumerate(zip(self._protocols, self._left, strict=True)):
            if len(left) == 1:
                continue
            if not (runs := [run for run in results.runs if run.label == options.label]):
                error = next(failure.error for failure in results.failures if failure.label == options.label)
                raise RunError(f"every candidate of {options.label} failed, the first with: {error}")
            goal = self._goal if runs[0].communicates else SCORES[runs[0].metric]
            ranked, count = halving.rank(runs, goal), max(least, math.ceil(part * len(left)))
            too_early = part and not ranked[0].run.metrics  # nothing tells them apart yet
            kept = ranked if too_early else halving.survivors(ranked, goal, count)
            places = [trial.run.varied["candidate"] for trial in kept]
            for trial in ranked:
                place = trial.run.varied["candidate"]
                self._rows.append((number, self._row(trial, left[place], kept=place in places)))
            left[:] = [left[place] for place in places]
            self._missed_target[number] = ranked[0].expected_cost == math.inf

    def _row(self, trial: halving.Trial, settings: search_space.Settings, *, kept: bool) -> dict[str, Any]:
        """Of search.csv."""
        run, goal = trial.run, self._goal
        row = {
            "stage": self._stage,
            "rounds": len(run.history),
            "kept": kept,
            "settings": json.dumps(settings),
        }
        row |= {metric.name: metric.value(run) for metric in (SCORES[run.metric], goal)}
        if goal.is_cost:
            row[f"expected_{goal.name}"] = trial.expected_cost if run.communicates else None
        return row

    def _compare_winners(self, sweeper: Sweeper, watch: Watch) -> StudyResults:
        chosen = [left[0] for left in self._left]
        labels = search_space.labels(self._protocols, chosen)
        entries = zip(map(search_space.entry, self._protocols, chosen), labels, strict=True)
        draft = self._draft.changed({"protocols": [entry | {"label": label} for entry, label in entries]})
        scenario, tunings = draft.check(), {}
        for number, options in enumerate(scenario.protocols):
            tunings[options.label] = Tuning(
                goal=self._goal.name,
                settings=chosen[number],
                at_edge=search_space.at_edge(self._spaces[number], chosen[number]),
                keeps_head_private=not options.sends_head,
                missed_target=self._missed_target[number],
            )
        grid = Grid(draft, {}, self._seeds, (({}, scenario),))
        tasks = [replace(task, tuning=tunings[task.options.label]) for task in sweeper.tasks(grid)]
        with watch("The winners, on the full data") as progress:
            results = sweeper.publish(grid, tasks, progress)
        if sweeper.folder:
            rows = [{"label": escape_formula(labels[number])} | row for number, row in self._rows]
            text = io.StringIO()
            writer = csv.DictWriter(text, [*rows[0]] if rows else [], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            sweeper.folder.publish_tuning(text.getvalue())
        return results


def _goal(scenario: Scenario, name: str) -> Metric:
    ranking = scenario.ranking
    if name == "metric":
        return SCORES[ranking["metric"]]
    if name not in GOALS:
        raise InputError(f"there is no goal '{name}'; {nearest(name, ['metric', *GOALS])}")
    if ranking["target"] is None:
        raise InputError(
            f"--for {name} is the {name} to a target; add one, such as target_{ranking['metric']}"
        )
    if name == "cost" and scenario.network.price is None and scenario.compute.price is None:
        raise InputError("--for cost needs network.price or compute.price")
    return GOALS[name]
