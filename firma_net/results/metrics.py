"""The table of metrics: every figure by which runs are ranked, with its unit and its direction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from firma_net.results.records import Run
from firma_net.units import format_bytes, format_dollars, format_seconds

# The reasons why a run has no figure.
NOT_REACHED, STOPPED_EARLY, NOT_TRAINED = "not reached", "stopped early", "not trained"
EMPTY_ROUNDS, NOT_SCORED, DIVERGED = "empty rounds", "nobody scored", "diverged"
NO_ROUND, NOBODY_TOOK_PART = "no round finished", "nobody took part"
UNDEFINED = "not defined"  # the run has no regions, or no prices

# The network model's measured errors, as shares; see docs/network.md. For time it is the upper quartile of
# the error in a ring's time over a star's.
TIME_ERROR, BYTES_ERROR = 0.15, 0.02

_FORMATS = {"seconds": format_seconds, "bytes": format_bytes, "dollars": format_dollars}


@dataclass(frozen=True)
class Metric:
    name: str  # as in summary.json
    title: str
    unit: Literal["fraction", "seconds", "bytes", "dollars"]
    figure: str  # an attribute of `Run`, and of `Round` if it is taken at the target
    is_cost: bool = False  # lower is better
    to_target: bool = False
    model_error: float = 0.0

    def read(self, run: Run) -> float | str:
        """The run's figure, or the reason why it has none."""
        if self.is_cost and getattr(run, self.figure) is None:
            return UNDEFINED
        if self.to_target and (round := run.target_round):
            return float(getattr(round, self.figure))
        if run.stopped:
            return STOPPED_EARLY
        if self.is_cost and not self.to_target:
            if run.finished_no_round:
                return NO_ROUND
            if run.too_many_empty_rounds:
                return NOBODY_TOOK_PART if run.by_clock else EMPTY_ROUNDS
            return float(getattr(run, self.figure))
        if not run.trained:
            return NOT_TRAINED
        if self.to_target:
            return NOT_REACHED
        if (score := getattr(run, self.figure)) is None:
            return DIVERGED if run.divergences else NOT_SCORED
        return float(score)

    def error(self, run: Run) -> float:
        """How far the network model may be off in this figure, or in the whole run's if it has none."""
        point = (self.to_target and run.target_round) or run
        rent = run.rent(point.simulated_seconds) if self.unit == "dollars" else 0.0
        return float(TIME_ERROR * rent + self.model_error * (getattr(point, self.figure) - rent))

    def resolution(self, run: Run) -> float:
        """By how much the figure may be too high, since the target was reached between two evaluations."""
        if not (self.to_target and run.by_clock and (point := run.target_round)):
            return 0.0
        before = getattr(run.history[point.round - 2], self.figure) if point.round > 1 else 0
        return float(getattr(point, self.figure) - before)

    def test_samples(self, run: Run) -> float:
        """The size of one test set that would make this score as precise as it is."""
        if self is POOLED_ACCURACY:
            return sum(client.test_samples for client in run.clients)
        sizes = [client.test_samples for client in run.scored_clients]
        return len(sizes) ** 2 / math.fsum(1 / size for size in sizes)

    def write(self, amount: float) -> str:
        if self.unit == "fraction":
            return f"{amount:.1%}"
        size = _FORMATS[self.unit](abs(amount))
        return f"-{size}" if amount < 0 else size


ACCURACY = Metric("accuracy", "accuracy", "fraction", "accuracy")
POOLED_ACCURACY = Metric("pooled_accuracy", "pooled accuracy", "fraction", "pooled_accuracy")
SECONDS = Metric(
    "simulated_seconds",
    "simulated time",
    "seconds",
    "simulated_seconds",
    is_cost=True,
    model_error=TIME_ERROR,
)
BYTES = Metric(
    "message_bytes", "message bytes", "bytes", "message_bytes", is_cost=True, model_error=BYTES_ERROR
)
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
METRICS = (
    ACCURACY, POOLED_ACCURACY, SECONDS, BYTES, CROSS_REGION_BYTES, COST, SECONDS_TO_TARGET, BYTES_TO_TARGET,
    CROSS_REGION_BYTES_TO_TARGET, COST_TO_TARGET,
)  # fmt: skip


def metrics_of(runs: Sequence[Run]) -> list[Metric]:
    """Without training there are no scores and no target, and some costs need regions or prices."""
    trained = any(run.trained for run in runs)
    return [
        metric
        for metric in METRICS
        if (trained or (metric.is_cost and not metric.to_target))
        and (metric.figure not in ("cross_region_bytes", "cost") or _any_has(runs, metric.figure))
    ]


def _any_has(runs: Sequence[Run], figure: str) -> bool:
    return any(getattr(run, figure) is not None for run in runs)
