"""The results of a comparison or a sweep: its runs, those that failed, and the verdicts."""

import warnings
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from firma_net.errors import InputError
from firma_net.results.folder import Results
from firma_net.results.metrics import POOLED_SCORES, SCORES, Metric, metrics_of
from firma_net.settings import nearest
from firma_net.studies.axes import axes_of
from firma_net.studies.break_even import BreakEven, break_evens
from firma_net.studies.cautions import cautions_at
from firma_net.studies.intervals import Mean
from firma_net.studies.recommendation import Recommendation, recommend
from firma_net.studies.verdict import Point, Verdict, group


@dataclass(frozen=True)
class Failure:
    label: str
    seed: int
    varied: dict[str, Any]
    error: str


@dataclass(frozen=True)
class StudyResults(Results):
    failures: tuple[Failure, ...] = ()
    planned_runs: int = 0

    def verdict(self, metric: str | None = None) -> Verdict:
        """Who wins on a metric of summary.json, by default the ranked score. There must be one point."""
        scored = {name for run in self.runs for name in run.metrics}
        scores = [table[name] for table in (SCORES, POOLED_SCORES) for name in table if name in scored]
        metrics = {known.name: known for known in (*metrics_of(self.runs), *scores)}
        metric = metric or (self.runs[0].metric if self.runs else "")
        if metric not in metrics:
            raise InputError(f"these runs have no metric '{metric}'; {nearest(metric, metrics)}")
        if len(points := group(self.runs)) != 1:
            raise InputError(
                f"these runs have {len(points)} points; summary()['points'] has each one's verdicts"
            )
        return points[0].verdict(metrics[metric])

    def break_evens(self) -> list[BreakEven]:
        """For each metric and pair of protocols, where exactly one key varies and is numeric."""
        axes = [axis for axis in axes_of(self.runs) if len(axis.values) > 1]
        if len(axes) != 1:
            return []
        points = group(self.runs)
        return [found for metric in metrics_of(self.runs) for found in break_evens(points, axes[0], metric)]

    @property
    def recommendation(self) -> Recommendation | None:
        """What to deploy, once `tune` has finished."""
        return recommend(group(self.runs)[0]) if self.runs and not self.interrupted else None

    def summary(self) -> dict[str, Any]:
        summary, metrics = super().summary(), metrics_of(self.runs)
        recommendation = self.recommendation
        return summary | {
            "partial": summary["partial"] or bool(self.failures),
            "planned_runs": self.planned_runs,
            "failures": [asdict(failure) for failure in self.failures],
            "points": [
                {
                    "varied": point.varied,
                    **{metric.name: _judged(point, metric) for metric in metrics},
                    "cautions": cautions_at(point),
                }
                for point in group(self.runs)
            ],
            "break_even": [_break_even(found) for found in self.break_evens()],
            "recommendation": recommendation and asdict(recommendation),
        }


def _judged(point: Point, metric: Metric) -> dict[str, Any]:
    verdict = point.verdict(metric)
    return {
        "winner": verdict.winner,
        "leader": verdict.leader,
        "standing": verdict.standing,
        "tied": list(verdict.tied) if verdict.standing == "tie" else [],
        "means": {label: _mean(point.mean(label, metric)) for label in point.runs},
        "differences": [
            {"first": first, "second": second, **_mean(point.difference(first, second, metric))}
            for first, second in combinations(point.runs, 2)
        ],
    }


def _mean(mean: Mean) -> dict[str, Any]:
    interval = mean.interval and list(mean.interval)
    return {"mean": mean.value, "interval": interval, "seeds": mean.seeds, "missing": mean.missing}


def _break_even(found: BreakEven) -> dict[str, Any]:
    crossings = [
        {name: list(part) if isinstance(part, tuple) else part for name, part in vars(crossing).items()}
        for crossing in found.crossings
    ]
    pair = {"key": found.axis.key, "metric": found.metric.name, "first": found.first, "second": found.second}
    return pair | {"crossings": crossings, "sentence": found.sentence()}


def whole(results: StudyResults) -> StudyResults:
    if results.interrupted:  # a script must not mistake partial results for whole ones
        raise KeyboardInterrupt
    if failures := results.failures:
        text = f"{len(failures)} of {results.planned_runs} runs failed, the first with: {failures[0].error}"
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    return results
