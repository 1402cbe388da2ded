"""What a set of runs supports: means, paired differences and winners, each with its 95% interval.

Start with `group(runs)`. `axes.py` lays out a varied key, and `break_even.py` finds where a lead flips.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import Any, Literal

from firma_net.results.records import Round, Run
from firma_net.units import format_bytes, format_seconds

CONFIDENCE = 0.95
NOT_REACHED, STOPPED_EARLY, NOT_TRAINED = "not reached", "stopped early", "not trained"
EMPTY_ROUNDS = "empty rounds"


@dataclass(frozen=True)
class Metric:
    name: str  # as in summary.json
    title: str
    figure: Literal["accuracy", "simulated_seconds", "message_bytes"]  # a field of `Round`
    to_target: bool = False

    @property
    def is_cost(self) -> bool:
        return self.figure != "accuracy"

    def read(self, run: Run) -> float | str:
        """The run's figure, or the reason why it has none."""
        source: Run | Round | None = run
        if self.to_target and (source := run.target_round):
            return float(getattr(source, self.figure))
        if run.stopped:
            return STOPPED_EARLY
        if run.hollow and self.is_cost and not self.to_target:
            return EMPTY_ROUNDS
        if self.to_target or not self.is_cost:
            source = run.history[-1]
            if source.accuracy is None:
                return NOT_TRAINED
        return NOT_REACHED if self.to_target else float(getattr(source, self.figure))

    def write(self, amount: float) -> str:
        if not self.is_cost:
            return f"{amount:.1%}"
        write = format_seconds if self.figure == "simulated_seconds" else format_bytes
        return "-" * (amount < 0) + write(abs(amount))


ACCURACY = Metric("accuracy", "accuracy", "accuracy")
SECONDS = Metric("simulated_seconds", "simulated time", "simulated_seconds")
BYTES = Metric("message_bytes", "message bytes", "message_bytes")
SECONDS_TO_TARGET = Metric("seconds_to_target", "time to target", "simulated_seconds", to_target=True)
BYTES_TO_TARGET = Metric("bytes_to_target", "bytes to target", "message_bytes", to_target=True)
METRICS = (ACCURACY, SECONDS, BYTES, SECONDS_TO_TARGET, BYTES_TO_TARGET)


@dataclass(frozen=True)
class Mean:
    """A mean over seeds. If any seed has no figure, there is no mean, and `missing` counts the reasons."""

    seeds: int
    value: float | None = None
    margin: float | None = None  # half the width of the interval; None for one seed
    missing: Mapping[str, int] = field(default_factory=dict)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.value is None or self.margin is None:
            return None
        return self.value - self.margin, self.value + self.margin

    @property
    def why_missing(self) -> str:
        """Such as `not reached`, or `not reached in 2 of 5`."""
        reasons = [
            reason if count == self.seeds else f"{reason} in {count} of {self.seeds}"
            for reason, count in self.missing.items()
        ]
        return ", ".join(reasons) or "not run"


def mean_of(figures: Iterable[float | str]) -> Mean:
    """With Student's t interval. A text among the figures is the reason why one is missing."""
    given = list(figures)
    numbers = [float(figure) for figure in given if not isinstance(figure, str)]
    if not numbers or len(numbers) < len(given):
        return Mean(len(given), missing=dict(Counter(text for text in given if isinstance(text, str))))
    if len(numbers) == 1:
        return Mean(1, numbers[0])
    from scipy.special import stdtrit

    t = float(stdtrit(len(numbers) - 1, (1 + CONFIDENCE) / 2))
    return Mean(len(numbers), mean(numbers), t * stdev(numbers) / math.sqrt(len(numbers)))


Standing = Literal["established", "one seed", "unclear", "tie", "unopposed", "none"]


@dataclass(frozen=True)
class Verdict:
    """Who is ahead on one metric at one point, and how far that can be trusted.

    established  the leader's paired interval against every rival excludes zero
    one seed     the leader is ahead in the only seed, which establishes nothing
    unclear      the leader has the best mean, but an interval includes zero or a rival lacks figures
    unopposed    no rival has a figure in every seed
    tie, none    there is no leader: the best means are equal, or there is nothing to compare
    """

    standing: Standing
    leader: str | None = None
    runner_up: str | None = None

    @property
    def winner(self) -> str | None:
        return self.leader if self.standing == "established" else None


@dataclass(frozen=True)
class Point:
    """One combination of the varied keys, with its runs by label and then by seed."""

    varied: Mapping[str, Any]
    runs: Mapping[str, Mapping[int, Run]]

    def mean(self, label: str, metric: Metric) -> Mean:
        return mean_of(map(metric.read, self.runs.get(label, {}).values()))

    def pairs(self, first: str, second: str) -> list[tuple[Run, Run]]:
        """The two protocols' runs, for each seed that both have."""
        others = self.runs.get(second, {})
        return [(run, others[seed]) for seed, run in self.runs.get(first, {}).items() if seed in others]

    def difference(self, first: str, second: str, metric: Metric) -> Mean:
        """`first` minus `second`, seed by seed."""
        figures = [(metric.read(a), metric.read(b)) for a, b in self.pairs(first, second)]
        return mean_of(a if isinstance(a, str) else b if isinstance(b, str) else a - b for a, b in figures)

    def contenders(self, metric: Metric) -> list[str]:
        """A protocol that exchanges nothing cannot win on time or bytes."""
        return [
            label
            for label, runs in self.runs.items()
            if not metric.is_cost or all(run.topology != "none" for run in runs.values())
        ]

    def verdict(self, metric: Metric) -> Verdict:
        labels = self.contenders(metric)
        # Ranked on the seeds that all have, so that nobody leads through a lucky seed of its own.
        seeds = set.intersection(*(set(self.runs[label]) for label in labels)) if labels else set()
        means = {label: mean_of(metric.read(self.runs[label][s]) for s in seeds).value for label in labels}
        known = {label: value for label, value in means.items() if value is not None}
        if len(labels) < 2 or not known:
            return Verdict("none")
        leader, *others = sorted(known, key=known.__getitem__, reverse=not metric.is_cost)
        runner_up = others[0] if others else None
        if runner_up and math.isclose(known[leader], known[runner_up], rel_tol=1e-12):
            return Verdict("tie")
        if all(self._beats(leader, rival, metric) for rival in labels if rival != leader):
            return Verdict("established", leader, runner_up)
        standing: Standing = "unopposed" if not others else "one seed" if len(seeds) == 1 else "unclear"
        return Verdict(standing, leader, runner_up)

    def _beats(self, leader: str, rival: str, metric: Metric) -> bool:
        gaps: list[float] = []
        for ours, theirs in self.pairs(leader, rival):
            own, other = metric.read(ours), metric.read(theirs)
            if other == NOT_REACHED:  # it would need more than its whole run took
                other = getattr(theirs, metric.figure)
            if isinstance(own, str) or isinstance(other, str):
                return False
            gaps.append(other - own if metric.is_cost else own - other)
        interval = mean_of(gaps).interval
        return interval is not None and interval[0] > 0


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


def labels_of(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(label for point in points for label in point.runs))


def metrics_of(runs: Sequence[Run]) -> list[Metric]:
    """Without training there are only time and bytes."""
    trained = any(run.history and run.history[-1].accuracy is not None for run in runs)
    return list(METRICS) if trained else [SECONDS, BYTES]
