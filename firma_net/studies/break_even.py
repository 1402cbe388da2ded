"""Where, along one numeric key, the lead passes from one protocol to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from firma_net.studies.axes import Axis
from firma_net.studies.statistics import Mean, Metric, Point, identity


@dataclass(frozen=True)
class Crossing:
    """Places are in the axis's base units."""

    value: float | None  # None if the two cannot be compared at a grid value within `between`
    between: tuple[float, float]  # the nearest grid values at which one of the two leads
    leader_below: str
    leader_above: str
    # The stretch in which the paired interval includes zero. An end is None where the grid ends first,
    # and the whole is None with one seed.
    interval: tuple[float | None, float | None] | None


@dataclass(frozen=True)
class BreakEven:
    metric: Metric
    axis: Axis
    first: str
    second: str
    crossings: tuple[Crossing, ...]
    leader: str | None  # with no crossing, who has the better mean wherever they differ
    compared: int  # at how many grid values both have a figure in every seed
    established: int  # at how many of those the paired interval excludes zero

    def sentence(self) -> str:
        total, pair = len(self.axis.values), f"{self.first} and {self.second}"
        if not self.compared:
            return f"{pair} cannot be compared at any value."
        if self.crossings:
            text = "; ".join(map(self._describe, self.crossings))
            text = f"{pair} break even {text}"
        elif self.leader:
            other = self.second if self.leader == self.first else self.first
            text = f"No break-even in this range: {self.leader} is never behind {other}"
            if self.established < self.compared:
                text += f" (a lead that is established at {self.established} of {self.compared} values)"
        else:
            text = f"No break-even in this range: {pair} are level"
        gaps = f" They cannot be compared at {total - self.compared} of {total} values."
        return f"{text}.{gaps if self.compared < total else ''}"

    def _describe(self, crossing: Crossing) -> str:
        write = self.axis.write
        place = f"between {write(crossing.between[0])} and {write(crossing.between[1])}"
        if crossing.value is not None:
            trust = "one seed, not established"
            if crossing.interval:
                low, high = ("beyond the grid" if end is None else write(end) for end in crossing.interval)
                trust = "not established" if low == high == "beyond the grid" else f"95%: {low} to {high}"
            place = f"at {write(crossing.value)} (interpolated {place}; {trust})"
        return f"{place}: {crossing.leader_below} leads below, {crossing.leader_above} above"


def break_evens(points: Sequence[Point], axis: Axis, metric: Metric) -> list[BreakEven]:
    """One for each pair of protocols, or none if `axis` is not numeric. `points` differ in its key alone."""
    if not axis.numbers or len(axis.numbers) < 2:
        return []
    by_value = {identity(point.varied[axis.key]): point for point in points}
    line = [by_value.get(identity(value), Point({}, {})) for value in axis.values]
    labels = dict.fromkeys(label for point in points for label in point.contenders(metric))
    return [_break_even(line, axis, metric, *pair) for pair in combinations(labels, 2)]


def _break_even(line: Sequence[Point], axis: Axis, metric: Metric, first: str, second: str) -> BreakEven:
    assert axis.numbers
    # Positive where `first` is ahead.
    leads = [
        point.difference(*((second, first) if metric.is_cost else (first, second)), metric) for point in line
    ]
    decided = [(place, first if lead.value > 0 else second) for place, lead in enumerate(leads) if lead.value]
    crossings = []
    for (left, below), (right, above) in pairwise(decided):
        if below != above:
            value, interval = _locate(axis, leads, left, right)
            crossings.append(
                Crossing(value, (axis.numbers[left], axis.numbers[right]), below, above, interval)
            )
    leader = decided[0][1] if decided and not crossings else None
    compared = sum(lead.value is not None for lead in leads)
    established = sum(map(_excludes_zero, leads))
    return BreakEven(metric, axis, first, second, tuple(crossings), leader, compared, established)


def _excludes_zero(lead: Mean) -> bool:
    return lead.interval is not None and (lead.interval[0] > 0 or lead.interval[1] < 0)


def _locate(
    axis: Axis, leads: Sequence[Mean], left: int, right: int
) -> tuple[float | None, tuple[float | None, float | None] | None]:
    span = leads[left : right + 1]
    values = [lead.value for lead in span if lead.value is not None]
    if len(values) < len(span):
        return None, None
    if len(span) == 2:
        value = _zero(axis, left, right, *values)
    else:  # they are exactly level in between
        value = _zero(axis, left + 1, right - 1, 1, -1)
    if not all(lead.interval for lead in span):
        return value, None
    return value, (_edge(axis, leads, left, -1), _edge(axis, leads, right, 1))


def _edge(axis: Axis, leads: Sequence[Mean], place: int, step: int) -> float | None:
    """Going outwards from a crossing, where the paired interval first leaves zero."""
    while 0 <= place < len(leads) and (outer := leads[place].interval):
        if _excludes_zero(leads[place]):
            inner, side = leads[place - step].interval, int(outer[1] < 0)
            assert inner
            return _zero(axis, place, place - step, outer[side], inner[side])
        place += step
    return None


def _zero(axis: Axis, start: int, end: int, at_start: float, at_end: float) -> float:
    """Where a line between two grid values, straight on the axis's scale, meets zero."""
    assert axis.numbers
    a, b, share = axis.numbers[start], axis.numbers[end], at_start / (at_start - at_end)
    return a * math.pow(b / a, share) if axis.log else a + (b - a) * share
