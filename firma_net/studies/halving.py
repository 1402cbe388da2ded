"""One step of successive halving: ranks a protocol's candidates, and says which of them go on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from firma_net.results.metrics import SCORES, Metric
from firma_net.results.records import Run
from firma_net.studies.intervals import sampling_margin


class Trial(NamedTuple):
    run: Run
    expected_cost: float  # to the target: infinite if it will not get there, and 0 if the goal is a score
    error: float  # how far its score is from a perfect one


def rank(runs: Sequence[Run], goal: Metric) -> list[Trial]:
    """The best first: by the cost to the target, then by the last score, and then by the loss."""
    score = SCORES[runs[0].target_metric] if goal.is_cost else goal

    def error(value: float | None) -> float:
        return math.inf if value is None else value if score.lower_is_better else 1 - value

    errors = [error(record.metrics.get(score.name)) for run in runs for record in run.history]
    worst = max(filter(math.isfinite, [*errors, error(score.baseline(runs[0]))]), default=0)

    def expected_cost(run: Run) -> float:
        """A run that was stopped short of the target is taken to go on shrinking its error at its rate."""
        last, wanted = error(score.value(run)), max(error(run.target), 1e-9)
        if run.meets_target(score.value(run)) and (cost := goal.value(run)) is not None:
            return cost
        if not run.stopped or not wanted < last < worst:
            return math.inf
        spent: float = getattr(run.history[-1], goal.figure)
        return spent * math.log(worst / wanted) / math.log(worst / last)

    trials = [Trial(run, expected_cost(run) if goal.is_cost else 0, error(score.value(run))) for run in runs]
    return sorted(trials, key=lambda t: (t.expected_cost, t.error, t.run.metrics.get("loss", math.inf)))


def survivors(ranked: Sequence[Trial], goal: Metric, count: int) -> list[Trial]:
    """The first `count`, with a hedge against what a short run favours."""
    best = list(ranked[:count])
    if count == 1:
        return best
    if goal.is_cost:
        return best + [trial for trial in _pareto_front(ranked) if trial not in best]
    slow = _lowest_rate_near_the_best(ranked, goal)
    return best if slow in best else [*best[:-1], slow]


def _pareto_front(ranked: Sequence[Trial]) -> list[Trial]:
    """Those that score better than every cheaper one. The cheap ones may all level off below the target."""
    front = [ranked[0]]
    for trial in ranked:
        if trial.error < front[-1].error:
            front.append(trial)
    return front


def _lowest_rate_near_the_best(ranked: Sequence[Trial], score: Metric) -> Trial:
    """A short run favours high rates."""
    best = ranked[0]
    if best.error == math.inf:
        return best
    margin = sampling_margin(*[score.standard_error(best.run)] * 2)
    near = [trial for trial in ranked if trial.error <= best.error + margin]
    return min(near, key=lambda trial: trial.run.learning_rate or 0)
