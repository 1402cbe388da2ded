"""Finds the values of one numeric key at which the lead passes from one protocol to another."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

from firma_net.results.metrics import SECONDS, Metric
from firma_net.studies.axes import Axis
from firma_net.studies.intervals import Mean, mean_of
from firma_net.studies.verdict import Point, identity


@dataclass(frozen=True)
class Crossing:
    """One change of leader. Its numbers are in the axis's base units."""

    value: float | None  # None if the two cannot be compared at a grid value within `between`
    between: tuple[float, float]  # the nearest grid values at which one of the two leads
    leader_below: str
    leader_above: str
    # The range in which the lead is within the noise. An end is None if it lies beyond the grid.
    # One seed gives no interval.
    interval: tuple[float | None, float | None] | None

    @property
    def is_established(self) -> bool:
        """Whether the seeds establish the lead on both sides."""
        return self.interval is not None and None not in self.interval


@dataclass(frozen=True)
class BreakEven:
    """How two protocols compare on one metric along one key."""

    metric: Metric
    axis: Axis
    first: str
    second: str
    crossings: tuple[Crossing, ...]
    leader: str | None  # with no crossing, who is ahead wherever they differ
    compared: int  # at how many grid values the two can be ranked
    established: int  # at how many of those the lead is beyond the noise
    alone: Mapping[str, int]  # by label, the number of grid values at which only that one has a figure

    def sentence(self) -> str:
        total, pair = len(self.axis.values), f"{self.first} and {self.second}"
        alone = "".join(f" Only {label} has a figure at {n} of them." for label, n in self.alone.items())
        if not self.compared:
            return f"{pair} cannot be compared at any of the {total} values.{alone}"
        where = "in this range" if self.compared == total else "where the two can be compared"
        if self.crossings:
            text = f"{pair} break even {'; '.join(map(self._describe, self.crossings))}"
        elif self.leader:
            other = self.second if self.leader == self.first else self.first
            text = f"No break-even {where}: {self.leader} is level with {other} or ahead"
            if not self.established:
                text += " (not established)"
            elif self.established < self.compared:
                text += f" (established at {self.established} of {self.compared} values)"
        else:
            text = f"No break-even {where}: {pair} are level"
        if self.compared == total:
            return f"{text}."
        return f"{text}. They cannot be compared at {total - self.compared} of {total} values.{alone}"

    def _describe(self, crossing: Crossing) -> str:
        write = self.axis.write
        place = f"between {write(crossing.between[0])} and {write(crossing.between[1])}"
        if crossing.value is not None:
            place = f"at {write(crossing.value)} (interpolated {place}; {self._uncertainty(crossing)})"
        return f"{place}: {crossing.leader_below} leads below, {crossing.leader_above} above"

    def _uncertainty(self, crossing: Crossing) -> str:
        if not crossing.interval:
            return "one seed, not established"
        low, high = (None if end is None else self.axis.write(end) for end in crossing.interval)
        if not low and not high:
            return "not established: the noise spans the grid"
        return f"within the noise from {low or 'below the grid'} to {high or 'above the grid'}"


def break_evens(points: Sequence[Point], axis: Axis, metric: Metric) -> list[BreakEven]:
    """Compares each pair of protocols, if `axis` is numeric. `points` must differ in its key alone."""
    if not axis.numbers or len(axis.numbers) < 2:
        return []
    by_value = {identity(point.varied[axis.key]): point for point in points}
    line = [by_value.get(identity(value), Point({}, {})) for value in axis.values]
    labels = list(dict.fromkeys(label for point in points for label in point.contenders(metric)))
    if metric is SECONDS:  # a time that a duration has cut off says nothing about where two times cross
        runs = [run for point in points for run in point.all_runs]
        cut_off = {run.label for run in runs if run.used_duration}
        labels = [label for label in labels if label not in cut_off]
    return [_break_even(line, axis, metric, *pair) for pair in combinations(labels, 2)]


def _break_even(line: Sequence[Point], axis: Axis, metric: Metric, first: str, second: str) -> BreakEven:
    assert axis.numbers
    leads = [_lead(point, first, second, metric, axis.log) for point in line]
    # Where one protocol misses the target, the other's lead is only a lower bound, so only its sign is used.
    signs = [
        lead if lead.value is not None else _bounded_lead(point, first, second, metric)
        for point, lead in zip(line, leads, strict=True)
    ]
    decided = [(place, first if lead.value > 0 else second) for place, lead in enumerate(signs) if lead.value]
    crossings = []
    for (left, below), (right, above) in pairwise(decided):
        if below != above:
            value, interval = _locate(axis, leads, left, right)
            crossings.append(
                Crossing(
                    value=value,
                    between=(axis.numbers[left], axis.numbers[right]),
                    leader_below=below,
                    leader_above=above,
                    interval=interval,
                )
            )
    leader = decided[0][1] if decided and not crossings else None
    unranked = [point for point, lead in zip(line, signs, strict=True) if lead.value is None]
    alone = Counter(
        label
        for point in unranked
        for label in (first, second)
        if point.mean(label, metric).value is not None
    )
    return BreakEven(
        metric=metric,
        axis=axis,
        first=first,
        second=second,
        crossings=tuple(crossings),
        leader=leader,
        compared=len(line) - len(unranked),
        established=sum(map(_excludes_zero, signs)),
        alone=alone,
    )


def _with_noise(point: Point, first: str, second: str, metric: Metric) -> Mean:
    lead, noise = point.lead(first, second, metric)
    return lead if lead.margin is None else replace(lead, margin=max(lead.margin, noise))


def _bounded_lead(point: Point, first: str, second: str, metric: Metric) -> Mean:
    for sign, pair in ((1, (first, second)), (-1, (second, first))):
        if (lead := _with_noise(point, *pair, metric)).value is not None and lead.value > 0:
            return replace(lead, value=sign * lead.value)
    return Mean(0)


def _lead(point: Point, first: str, second: str, metric: Metric, log: bool) -> Mean:
    """The paired difference, positive where `first` is ahead.

    On a log axis, a difference in cost is scaled to the logarithm of the ratio of the two means. Time is
    roughly a power of bandwidth or size, so that logarithm interpolates well and the difference does not.
    """
    if (difference := point.difference(first, second, metric)).value is None:
        return difference
    lead = _with_noise(point, first, second, metric)
    if not log or not metric.is_cost or lead.value is None:
        return lead
    own = mean_of(metric.read(run) for run, _ in point.pairs(first, second)).value
    if not own or own + lead.value <= 0:
        return lead
    scale = math.log1p(lead.value / own) / lead.value if lead.value else 1 / own
    return replace(lead, value=lead.value * scale, margin=lead.margin and lead.margin * scale)


def _excludes_zero(lead: Mean) -> bool:
    return lead.interval is not None and (lead.interval[0] > 0 or lead.interval[1] < 0)


def _locate(
    axis: Axis, leads: Sequence[Mean], left: int, right: int
) -> tuple[float | None, tuple[float | None, float | None] | None]:
    span = leads[left : right + 1]
    values = [lead.value for lead in span if lead.value is not None]
    if len(values) < len(span):
        return None, None
    # If the two are exactly level at some grid values, the break-even is the middle of those values.
    value = _zero(axis, left, right, *values) if len(span) == 2 else _zero(axis, left + 1, right - 1, 1, -1)
    if not all(lead.interval for lead in span):
        return value, None
    return value, (_edge(axis, leads, left, -1), _edge(axis, leads, right, 1))


def _edge(axis: Axis, leads: Sequence[Mean], place: int, step: int) -> float | None:
    """Walks outwards from a crossing, and returns where the paired interval first excludes zero."""
    while 0 <= place < len(leads) and (outer := leads[place].interval):
        if _excludes_zero(leads[place]):
            inner, side = leads[place - step].interval, int(outer[1] < 0)
            assert inner
            return _zero(axis, place, place - step, outer[side], inner[side])
        place += step
    return None


def _zero(axis: Axis, start: int, end: int, at_start: float, at_end: float) -> float:
    """Interpolates between two grid values on the axis's scale, and returns where the line meets zero."""
    assert axis.numbers
    a, b, share = axis.numbers[start], axis.numbers[end], at_start / (at_start - at_end)
    return a * math.pow(b / a, share) if axis.log else a + (b - a) * share
