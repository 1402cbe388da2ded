"""Max-min fair sharing of links among the flows that are in a steady stretch.

Each link has a `level`: the most that it gives one flow. A flow moves at the least of its links' levels and
its own rate cap. When its rate changes, its other links work out their levels again at that same instant,
until none changes. Rates are in bytes a second.
"""

from collections.abc import Callable, Sequence
from math import frexp, inf

from firma_net.network.bandwidth import BandwidthTrace
from firma_net.network.clock import Clock, Timer
from firma_net.network.tcp import PACKET

# A link with more flows than this takes several changes at once, or N flows would cost N² steps.
EXACT_FLOWS = 100
BATCH_ERROR = 0.005  # of a flow's time: how long a change may then wait
TRACE_STEP = 0.1  # seconds; a queue evens out a trace's quicker changes
EXACT_TRACE_STEPS = 4096  # past so many, a busy link samples its trace at growing intervals
SAMPLING_GRID = 0.0618033989  # seconds, doubled as needed; irrational, so that it keeps step with no trace
ROUNDING = 1e-12


class Flow:
    __slots__ = ("_links", "_on_finish", "_rate_cap", "_remaining", "_since", "finish", "rate", "size")

    def __init__(
        self,
        now: float,
        links: Sequence["SharedLink"],
        size: float,
        rate_cap: float,
        on_finish: Callable[[], None],
    ) -> None:
        self._links, self._rate_cap, self._on_finish = links, rate_cap, on_finish
        self.size = self._remaining = size
        self._since, self.rate = now, 0.0
        for link in links:
            link.add(now, self)
        self.set_rate(now, self.demand(None))
        for link in links:
            link.review(now, self)

    def demand(self, link: "SharedLink | None") -> float:
        """The rate that it would have if `link` did not hold it back."""
        rate = self._rate_cap
        for other in self._links:
            if other.level < rate and other is not link:
                rate = other.level
        return rate

    def set_rate(self, now: float, rate: float) -> None:
        self._remaining -= self.rate * (now - self._since)
        for link in self._links:
            link.load += rate - self.rate
        self._since, self.rate = now, rate
        self.finish = now + self._remaining / rate if rate and self._remaining > 0 else now

    def change_rate(self, now: float, rate: float, cause: "SharedLink") -> None:
        self.set_rate(now, rate)
        for link in self._links:
            if link is not cause and len(link.flows) > 1:
                link.review(now, self)

    def set_back(self, size: float) -> None:
        self._remaining += size
        self.finish = self._since + self._remaining / self.rate

    def finish_if_due(self, now: float) -> None:
        for link in self._links:
            link.charge_bursts(now)
        if self.finish <= now * (1 + ROUNDING):
            self.stop(now)
            self._on_finish()

    def stop(self, now: float) -> float:
        """Takes it off its links, and returns the bytes that it had left to send."""
        for link in self._links:
            del link.flows[self]
            if link.flows:
                link.review(now, self)
        self.set_rate(now, 0.0)
        return min(max(self._remaining, 0.0), self.size)


class SharedLink:
    """The part of a link that carries flows. Its subclass carries bursts, and tells how many bytes."""

    __slots__ = (
        "_busy_since", "_charged", "_charged_at", "_clock", "_due", "_timer", "_trace_step",
        "_trace_step_ends", "capacity", "flows", "level", "load", "rate", "trace",
    )  # fmt: skip

    def __init__(self, clock: Clock, bit_rate: float | BandwidthTrace) -> None:
        self._clock = clock
        self.trace = bit_rate if isinstance(bit_rate, BandwidthTrace) else None
        self.rate = bit_rate.mean_rate if isinstance(bit_rate, BandwidthTrace) else bit_rate / 8
        self.capacity = self.rate  # at present, which differs from `rate` under a trace
        self.flows: dict[Flow, None] = {}  # a set that keeps its order
        self._due = self._trace_step_ends = inf
        self._timer: Timer | None = None

    @property
    def peak_rate(self) -> float:
        return self.trace.peak_rate if self.trace else self.rate

    def burst_bytes(self, now: float) -> float:
        """All that the link has carried in bursts."""
        raise NotImplementedError

    def add(self, now: float, flow: Flow) -> None:
        if not self.flows:
            self._busy_since = self._charged_at = now
            self._charged, self.load = self.burst_bytes(now), 0.0
            self._trace_step = 0.0
        if self.trace:  # only a message that is small for the link meets its quickest changes
            self._trace_step = max(self._trace_step, min(flow.size / self.rate / 20, TRACE_STEP))
        if not self.flows:
            self._follow_trace(now)
            self.level = self.capacity
        self.flows[flow] = None

    def review(self, now: float, changed: Flow) -> None:
        if len(self.flows) > EXACT_FLOWS:
            self._wake_by(now + BATCH_ERROR * changed.size / max(changed.rate, self.level))
        elif self.trace or self.level < self.capacity or self.load > self.capacity:
            self._wake_by(now)
        else:  # it holds no flow back, so no rate changes
            self.charge_bursts(now)
            if changed in self.flows:
                self._wake_by(changed.finish)

    def charge_bursts(self, now: float) -> None:
        """The flows give up what bursts have taken beyond the link's spare capacity."""
        carried = self.burst_bytes(now)
        if (excess := carried - self._charged) > PACKET:
            excess -= max(self.capacity - self.load, 0.0) * (now - self._charged_at)
            for flow in self.flows if excess > PACKET else ():
                flow.set_back(excess * flow.rate / self.load)
        self._charged, self._charged_at = carried, now

    def _follow_trace(self, now: float) -> None:
        if self.trace:
            capacity, self._trace_step_ends = self.trace.step(now, self._trace_step)
            if (doublings := frexp((now - self._busy_since) / EXACT_TRACE_STEPS / SAMPLING_GRID)[1]) > 0:
                # A mean would hide that a flow's other link is slow at other times. Links sample on one grid.
                interval = SAMPLING_GRID * 2**doublings
                self._trace_step_ends = max(
                    self._trace_step_ends, (now / interval + 1e-6) // 1 * interval + interval
                )
            self.capacity = max(capacity, ROUNDING * self.rate)  # never zero, since rates divide

    def _wake_by(self, time: float) -> None:
        if time < self._due:
            self._due, self._timer = time, self._clock.call_at(time, self._allocate)

    def _allocate(self, timer: Timer) -> None:
        if timer is not self._timer:  # an earlier timer replaced this one
            return
        now, self._due = self._clock.now, -inf  # no new timer until this is done
        self.charge_bursts(now)
        for flow in [flow for flow in self.flows if flow.finish <= now * (1 + ROUNDING)]:
            flow.finish_if_due(now)
        self._due = inf
        if not self.flows:
            return
        if now >= self._trace_step_ends:
            self._follow_trace(now)
        demands = [flow.demand(self) for flow in self.flows]
        self.level = level = _water_level(demands, self.capacity)
        finish = shortest = inf
        for flow, demand in zip(self.flows, demands, strict=True):
            rate = demand if demand < level else level
            if abs(rate - flow.rate) > 1e-9 * rate:
                flow.change_rate(now, rate, self)
            if flow.finish < finish:
                finish = flow.finish
            if flow.size < shortest * rate:
                shortest = flow.size / rate
        earliest = now + BATCH_ERROR * shortest if len(self.flows) > EXACT_FLOWS else now
        self._wake_by(min(max(finish, earliest), self._trace_step_ends))


def _water_level(demands: list[float], capacity: float) -> float:
    """The equal share of the flows that want more than it, once the others have what they want."""
    spare, left = capacity, len(demands)
    for demand in sorted(demands):
        if demand * left > spare:
            return spare / left
        spare, left = spare - demand, left - 1
    return capacity
