"""Where, along one numeric key, the lead passes from one protocol to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

from firma_net.studies.axes import Axis
from firma_net.studies.statistics import Mean, Metric, Point, identity, mean_of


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
            if not self.established:
                text += " (not established)"
            elif self.established < self.compared:
                text += f" (established at {self.established} of {self.compared} values)"
        else:
            text = f"No break-even in this range: {pair} are level"
        gaps = f" They cannot be compared at {total - self.compared} of {total} values."
        return f"{text}.{gaps if self.compared < total else ''}"

    def _describe(self, crossing: Crossing) -> str:
        write = self.axis.write
        place = f"between {write(crossing.between[0])} and {write(crossing.between[1])}"
        if crossing.value is not None:
            place = f"at {write(crossing.value)} (interpolated {place}; {self._trust(crossing)})"
        return f"{place}: {crossing.leader_below} leads below, {crossing.leader_above} above"

    def _trust(self, crossing: Crossing) -> str:
        if not crossing.interval:
            return "one seed, not established"
        low, high = (None if end is None else self.axis.write(end) for end in crossing.interval)
        if low == high:
            return "the seeds agree" if low else "not established: the 95% interval spans the grid"
        return f"95% over seeds: {low or 'below the grid'} to {high or 'above the grid'}"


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
    leads = [_lead(point, first, second, metric, axis.log) for point in line]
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


def _lead(point: Point, first: str, second: str, metric: Metric, log: bool) -> Mean:
    """The paired difference, positive where `first` is ahead.

    On a log axis a cost's is scaled to the logarithm of the two means' ratio. Time goes about as a power of
    bandwidth or size, so that is nearly straight between grid values, where the difference is far from it.
    """
    if not metric.is_cost:
        return point.difference(first, second, metric)
    lead = point.difference(second, first, metric)
    if not log or lead.value is None:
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
    # Where they are exactly level at grid values, it is the middle of those.
    value = _zero(axis, left, right, *values) if len(span) == 2 else _zero(axis, left + 1, right - 1, 1, -1)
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
