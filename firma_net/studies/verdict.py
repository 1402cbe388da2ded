"""Who wins, and how far that can be trusted. The terminal, the report, sweeps and Python all ask here.

A lead counts only beyond three kinds of noise: the spread between seeds, the size of the test set, and the
network model's measured error. Start with `group(runs)`; a single comparison is one point with one seed.
"""

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from firma_net.results.metrics import (
    NOT_REACHED,
    POOLED_SCORES,
    SCORES,
    SECONDS,
    Metric,
)
from firma_net.results.records import Run
from firma_net.studies.intervals import Mean, mean_of, sampling_margin

NO_COMMON_CLIENTS, FEW_CLIENTS = "no client in common", "too few clients scored"
ENOUGH_CLIENTS = 30  # so many can stand for any number

Standing = Literal["established", "one seed", "unclear", "tie", "unopposed", "trivial", "out of time", "none"]


@dataclass(frozen=True)
class Verdict:
    """Who is ahead on one metric at one point.

    established  the leader is ahead of every rival, beyond all three kinds of noise
    one seed     beyond the test set's or the network model's noise, but one seed establishes nothing
    unclear      likewise, but a paired interval includes zero or a rival lacks figures
    unopposed    no rival has a figure in every seed
    tie          the best are within the test set's or the network model's noise of each other
    trivial      a model that ignores its input does as well, or reaches the target
    out of time  on simulated time: the duration cut off the fastest, or one within the noise of it
    none         there is nothing to compare
    """

    standing: Standing
    ranked: Mapping[str, float] = field(default_factory=dict)  # the means, best first
    tied: tuple[str, ...] = ()  # the best, and those within the noise of it

    @property
    def leader(self) -> str | None:
        return self.tied[0] if len(self.tied) == 1 else None

    @property
    def runner_up(self) -> str | None:
        """The best of those that are behind."""
        return next((label for label in self.ranked if label not in self.tied), None) if self.tied else None

    @property
    def winner(self) -> str | None:
        return self.leader if self.standing == "established" else None


@dataclass(frozen=True)
class Point:
    """One combination of the varied keys, with its runs by label and then by seed."""

    varied: Mapping[str, Any]
    runs: Mapping[str, Mapping[int, Run]]
    # Views ask the same questions many times.
    _verdicts: dict[Metric, Verdict] = field(default_factory=dict, repr=False, compare=False)
    _scored: dict[int, dict[str, frozenset[str]]] = field(default_factory=dict, repr=False, compare=False)
    _common: dict[int, frozenset[str]] = field(default_factory=dict, repr=False, compare=False)
    _compared: dict[tuple[str, int], Run] = field(default_factory=dict, repr=False, compare=False)

    @property
    def all_runs(self) -> list[Run]:
        return [run for by_seed in self.runs.values() for run in by_seed.values()]

    @property
    def first_run(self) -> Run:
        return next(run for runs in self.runs.values() for run in runs.values())

    @property
    def score(self) -> Metric:
        """The one that the scenario ranks, on each client's own test rows."""
        return SCORES[self.first_run.metric]

    @property
    def pooled_score(self) -> Metric:
        return POOLED_SCORES[self.first_run.metric]

    @property
    def trivial_answer(self) -> str:
        return f"always answering the {'mean' if self.first_run.task == 'regression' else 'commonest class'}"

    def _scored_clients(self, seed: int) -> dict[str, frozenset[str]]:
        """By label, the clients scored in each run of this seed whose accuracy is compared.

        A run that scored too few is left out if two others remain, since it would spoil their comparison.
        """
        if seed not in self._scored:
            scored = {
                label: frozenset(client.node for client in runs[seed].scored_clients)
                for label, runs in self.runs.items()
                if seed in runs and runs[seed].metrics and not runs[seed].stopped
            }
            most = max(map(len, scored.values()), default=0)
            kept = {label: clients for label, clients in scored.items() if not _too_few(len(clients), most)}
            self._scored[seed] = kept if len(kept) > 1 else scored
        return self._scored[seed]

    def common_clients(self, seed: int) -> frozenset[str]:
        """Those on which the accuracies of this seed are compared."""
        if seed not in self._common:
            scored = self._scored_clients(seed).values()
            self._common[seed] = frozenset.intersection(*scored) if scored else frozenset()
        return self._common[seed]

    def scored_sets_differ(self) -> bool:
        seeds = {seed for runs in self.runs.values() for seed in runs}
        return any(len(set(self._scored_clients(seed).values())) > 1 for seed in seeds)

    def figure(self, run: Run, metric: Metric) -> float | str:
        """The run's figure as it is compared, or the reason why it has none."""
        if isinstance(own := metric.read(run), str):
            return own
        if metric.to_target:
            rivals = [runs[run.seed] for runs in self.runs.values() if run.seed in runs]
            most = max((rival.most_clients_scored for rival in rivals if rival.communicates), default=0)
            return FEW_CLIENTS if _too_few(run.most_clients_scored, most) else own
        if metric.is_cost:
            return own
        if run.label not in self._scored_clients(run.seed):
            return FEW_CLIENTS
        return metric.read(self._as_compared(run)) if self.common_clients(run.seed) else NO_COMMON_CLIENTS

    def with_few_clients(self, metric: Metric) -> list[str]:
        """The protocols that are not ranked on this metric, having scored too few clients in some seed."""
        return [
            label
            for label, runs in self.runs.items()
            if any(self.figure(run, metric) == FEW_CLIENTS for run in runs.values())
        ]

    def _as_compared(self, run: Run) -> Run:
        if (key := (run.label, run.seed)) not in self._compared:
            self._compared[key] = run.scored_on(self.common_clients(run.seed))
        return self._compared[key]

    def mean(self, label: str, metric: Metric) -> Mean:
        return mean_of(self.figure(run, metric) for run in self.runs.get(label, {}).values())

    def pairs(self, first: str, second: str) -> list[tuple[Run, Run]]:
        """The two protocols' runs, for each seed that both have."""
        others = self.runs.get(second, {})
        return [(run, others[seed]) for seed, run in self.runs.get(first, {}).items() if seed in others]

    def difference(self, first: str, second: str, metric: Metric) -> Mean:
        """`first` minus `second`, seed by seed."""
        figures = [(self.figure(a, metric), self.figure(b, metric)) for a, b in self.pairs(first, second)]
        return mean_of(a if isinstance(a, str) else b if isinstance(b, str) else a - b for a, b in figures)

    def lead(self, first: str, second: str, metric: Metric) -> tuple[Mean, float]:
        """By how much `first` is ahead, and the noise in that which no number of seeds would remove.

        Where `second` did not reach the target, what its whole run cost stands for what it would have needed.
        """
        gaps: list[float | str] = []
        noise = []
        for ours, theirs in self.pairs(first, second):
            own, other = self.figure(ours, metric), self.figure(theirs, metric)
            if other == NOT_REACHED:
                other = getattr(theirs, metric.figure)
            if isinstance(own, str) or isinstance(other, str):
                gaps.append(own if isinstance(own, str) else other)
            elif metric.is_cost:
                gaps.append(other - own)
                noise.append(max(metric.error(ours), metric.error(theirs), metric.resolution(theirs)))
            else:
                gaps.append(other - own if metric.lower_is_better else own - other)
                noise.append(
                    sampling_margin(*(metric.standard_error(self._as_compared(r)) for r in (ours, theirs)))
                )
        return mean_of(gaps), fmean(noise) if noise else 0.0

    def contenders(self, metric: Metric) -> list[str]:
        """A protocol that exchanges nothing cannot win on time, bytes or cost."""
        return [
            label
            for label, runs in self.runs.items()
            if not metric.is_cost or any(map(_sends, runs.values()))
        ]

    def verdict(self, metric: Metric) -> Verdict:
        if metric not in self._verdicts:
            self._verdicts[metric] = self._decide(metric)
        return self._verdicts[metric]

    def _decide(self, metric: Metric) -> Verdict:
        labels = self.contenders(metric)
        # Ranked on the seeds that all have, so that nobody leads through a lucky seed of its own.
        seeds = set.intersection(*(set(self.runs[label]) for label in labels)) if labels else set()
        means = {label: mean_of(self.figure(self.runs[label][s], metric) for s in seeds) for label in labels}
        known = {label: mean.value for label, mean in means.items() if mean.value is not None}
        ranked = dict(sorted(known.items(), key=lambda entry: entry[1], reverse=not metric.lower_is_better))
        if len(labels) < 2 or not ranked:
            return Verdict("none", ranked)
        best = next(iter(ranked))
        if self.is_trivial(best, metric):
            return Verdict("trivial", ranked)
        leads = {rival: self.lead(best, rival, metric) for rival in labels if rival != best}
        clear = {rival: lead for rival, (lead, noise) in leads.items() if (lead.value or 0) > noise}
        tied = tuple(label for label in ranked if label not in clear)
        if metric is SECONDS and any(
            run.used_duration for label in tied for run in self.runs[label].values()
        ):
            return Verdict("out of time", ranked)
        if len(tied) > 1:
            return Verdict("tie", ranked, tied)
        if len(clear) == len(leads) and all(
            lead.interval and lead.interval[0] > 0 for lead in clear.values()
        ):
            return Verdict("established", ranked, tied)
        standing: Standing = "unopposed" if len(ranked) == 1 else "one seed" if len(seeds) == 1 else "unclear"
        return Verdict(standing, ranked, tied)

    def baseline(self, label: str, metric: Metric) -> float | None:
        """What a model that ignores its input scores, on the test rows behind this score."""
        runs = (run if metric.pooled else self._as_compared(run) for run in self.runs[label].values())
        return mean_of("unknown" if score is None else score for score in map(metric.baseline, runs)).value

    def is_trivial(self, label: str, metric: Metric) -> bool:
        """Whether the score, or the target, is no better than that of a model that ignores its input."""
        if (metric.is_cost and not metric.to_target) or (score := self.mean(label, metric).value) is None:
            return False
        runs = self.runs[label].values()
        if metric.to_target:
            baselines = (SCORES[run.target_metric].baseline(run) for run in runs)
            return self.first_run.meets_target(
                mean_of("unknown" if b is None else b for b in baselines).value
            )
        if (baseline := self.baseline(label, metric)) is None:
            return False
        margin = sampling_margin(fmean(metric.standard_error(self._as_compared(run)) for run in runs))
        return score >= baseline - margin if metric.lower_is_better else score <= baseline + margin


def _too_few(scored: int, most: int) -> bool:
    """Whether so many clients cannot stand for the `most` that another protocol scored."""
    return 2 * scored <= most and scored < min(most, ENOUGH_CLIENTS)


def _sends(run: Run) -> bool:
    """A run that was cut short may not have come to it."""
    return run.communicates and bool(run.messages or run.stopped or run.used_duration)


def dominated(figures: Mapping[str, Sequence[float]]) -> set[str]:
    """The labels that are off the Pareto front, where lower figures are better."""
    return {
        label
        for label, own in figures.items()
        if any(other != own and all(map(operator.le, other, own)) for other in figures.values())
    }


def identity(value: object) -> str:
    """What tells one varied value from another."""
    return json.dumps(value, sort_keys=True)


def group(runs: Iterable[Run]) -> list[Point]:
    """The points, in the order of their first runs."""
    found: dict[str, tuple[Mapping[str, Any], dict[str, dict[int, Run]]]] = {}
    for run in runs:
        _, by_label = found.setdefault(identity(run.varied), (run.varied, {}))
        by_label.setdefault(run.label, {})[run.seed] = run
    return [Point(*point) for point in found.values()]


def at_equal_time(runs: Iterable[Run]) -> bool:
    """Whether every run that did not stop early used up its duration."""
    whole = [run for run in runs if not run.stopped]
    return bool(whole) and all(run.used_duration for run in whole)


def labels_of(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(label for point in points for label in point.runs))
