"""The table of metrics: every figure by which runs are ranked, with its unit and its direction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from firma_net.results.records import Run, RunInfo
from firma_net.results.score_kinds import SCORE_KINDS, share_error
from firma_net.units import FRACTION, format_bytes, format_dollars, format_number, format_seconds

# The reasons why a run has no figure.
NOT_REACHED, STOPPED_EARLY, NOT_TRAINED = "not reached", "stopped early", "not trained"
EMPTY_ROUNDS, NOT_SCORED, DIVERGED = "empty rounds", "nobody scored", "diverged"
NO_ROUND, NOBODY_TOOK_PART = "no round finished", "nobody took part"
UNDEFINED = "not defined"  # the run has no regions, prices or target, or its test rows cannot give the score

# The network model's measured errors, as shares; see docs/network.md. For time it is the false lead of a
# ring or a star that few networks exceed. That is larger on long paths, where one drop costs more.
TIME_ERROR, LONG_PATH_TIME_ERROR, BYTES_ERROR = 0.15, 0.25, 0.02
LONG_PATH = 0.05  # seconds of latency, one way

_FORMATS: dict[str, Callable[[float], str]] = {
    "fraction": "{:.1%}".format,
    "number": format_number,
    "seconds": format_seconds,
    "bytes": format_bytes,
    "dollars": format_dollars,
}


@dataclass(frozen=True)
class Metric:
    """A score of the final models, or a cost: of the whole run, or up to the target."""

    name: str  # as in summary.json
    title: str
    unit: Literal["fraction", "number", "seconds", "bytes", "dollars"]
    figure: str  # a score's name, or a cost's attribute of `Run` and `Round`
    is_cost: bool = False
    pooled: bool = False  # a score on all the test rows, and not on each client's own
    to_target: bool = False

    @property
    def lower_is_better(self) -> bool:
        return self.unit != "fraction"

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    def value(self, run: Run) -> float | None:
        """What the run has, whether or not it is fit to be compared."""
        if not self.is_cost:
            return (run.pooled_metrics if self.pooled else run.metrics).get(self.figure)
        return getattr(run.target_round if self.to_target else run, self.figure, None)

    def read(self, run: Run) -> float | str:
        """The run's figure, or the reason why it has none."""
        value = self.value(run)
        if self.is_cost and (getattr(run, self.figure) is None or (self.to_target and run.target is None)):
            return UNDEFINED
        if self.to_target and value is not None:
            return float(value)
        if run.stopped:
            return STOPPED_EARLY
        if self.is_cost and not self.to_target:
            if run.finished_no_round:
                return NO_ROUND
            if run.too_many_empty_rounds:
                return NOBODY_TOOK_PART if run.by_clock else EMPTY_ROUNDS
        elif not run.trained:
            return NOT_TRAINED
        if value is not None:
            return float(value)
        if self.to_target:
            return NOT_REACHED
        return UNDEFINED if run.metrics else DIVERGED if run.divergences else NOT_SCORED

    def error(self, run: Run) -> float:
        """How far the network model may be off in this figure, or in the whole run's if it has none."""
        point = (self.to_target and run.target_round) or run
        time_error = LONG_PATH_TIME_ERROR if (run.longest_latency or 0) > LONG_PATH else TIME_ERROR
        if self.unit == "seconds":
            return time_error * point.simulated_seconds
        rent = run.rent(point.simulated_seconds) if self.unit == "dollars" else 0.0
        return float(time_error * rent + BYTES_ERROR * (getattr(point, self.figure) - rent))

    def resolution(self, run: Run) -> float:
        """By how much the figure may be too high, since the target was reached between two evaluations."""
        if not (self.to_target and run.by_clock and (point := run.target_round)):
            return 0.0
        before = getattr(run.history[point.round - 2], self.figure) if point.round > 1 else 0
        return float(getattr(point, self.figure) - before)

    def standard_error(self, run: Run) -> float:
        """Of a score, from the size of the test set."""
        if self.figure != "accuracy" or run.task != "classification":
            return (run.pooled_standard_errors if self.pooled else run.standard_errors).get(self.figure, 0.0)
        sizes = [client.test_samples for client in (run.clients if self.pooled else run.scored_clients)]
        if run.test_is_central:
            samples: float = sizes[0]
        else:  # the size of one test set that would be as precise
            samples = sum(sizes) if self.pooled else len(sizes) ** 2 / math.fsum(1 / size for size in sizes)
        return share_error(self.value(run) or 0.0, samples)

    def baseline(self, run: Run) -> float | None:
        """The score of a model that ignores its input."""
        if self is ACCURACY and run.task == "classification":
            return run.majority_accuracy
        return (run.pooled_baseline_metrics if self.pooled else run.baseline_metrics).get(self.figure)

    def write(self, amount: float) -> str:
        size = _FORMATS[self.unit](abs(amount))
        return f"-{size}" if amount < 0 else size


SCORES = {name: Metric(name, kind.title, kind.unit, name) for name, kind in SCORE_KINDS.items()}
POOLED_SCORES = {
    name: replace(score, name=f"pooled_{name}", title=f"pooled {score.title}", pooled=True)
    for name, score in SCORES.items()
}
ACCURACY, POOLED_ACCURACY = SCORES["accuracy"], POOLED_SCORES["accuracy"]
SECONDS = Metric("simulated_seconds", "simulated time", "seconds", "simulated_seconds", is_cost=True)
BYTES = Metric("message_bytes", "message bytes", "bytes", "message_bytes", is_cost=True)
CROSS_REGION_BYTES = replace(
    BYTES, name="cross_region_bytes", title="bytes between regions", figure="cross_region_bytes"
)
COST = replace(BYTES, name="cost", title="cost", unit="dollars", figure="cost")
SECONDS_TO_TARGET = replace(SECONDS, name="seconds_to_target", title="time to target", to_target=True)
BYTES_TO_TARGET = replace(BYTES, name="bytes_to_target", title="bytes to target", to_target=True)
CROSS_REGION_BYTES_TO_TARGET = replace(
    CROSS_REGION_BYTES,
    name="cross_region_bytes_to_target",
    title="bytes between regions to target",
    to_target=True,
)
COST_TO_TARGET = replace(COST, name="cost_to_target", title="cost to target", to_target=True)
COSTS = (
    SECONDS, BYTES, CROSS_REGION_BYTES, COST,
    SECONDS_TO_TARGET, BYTES_TO_TARGET, CROSS_REGION_BYTES_TO_TARGET, COST_TO_TARGET,
)  # fmt: skip


def metrics_of(runs: Sequence[Run]) -> list[Metric]:
    """Those on which these runs are ranked: the scenario's score if they trained, and their costs."""
    trained = [run for run in runs if run.trained]
    has_target = any(run.target is not None for run in trained)
    scores = [
        table[name]
        for name in dict.fromkeys(run.metric for run in trained)
        for table in (SCORES, POOLED_SCORES)
    ]
    return scores + [
        cost
        for cost in COSTS
        if (has_target or not cost.to_target) and any(getattr(run, cost.figure) is not None for run in runs)
    ]


def write_target(run: RunInfo) -> str:
    """Such as `90%`, or `AUC 85%`."""
    score, target = SCORES[run.target_metric], run.target or 0
    value = FRACTION.write(target) if score.unit == "fraction" else f"{target:g}"
    return value if score is ACCURACY is SCORES[run.metric] else f"{score.title} {value}"
