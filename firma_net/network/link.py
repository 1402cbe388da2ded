"""One uplink or downlink, shared by its flows with max-min fairness.

A flow has a number of bytes to send and a rate cap. Flows whose cap is below the fair share run at their cap
("capped"); the others split the remaining capacity equally ("shared"). Shared flows all advance at one rate,
so one counter, `_served`, tracks them all, like virtual time in fair queueing. No event has to visit every
flow.

The link's state is advanced lazily, and a timer is set only while a flow is watched.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from math import inf

from firma_net.network.bandwidth import BandwidthTrace
from firma_net.network.clock import Clock


class Flow:
    """A transfer's use of one link. `finish` is a time if it is capped, and else a value of `_served`."""

    __slots__ = ("finish", "order", "pending", "rate_cap", "watcher")

    finish: float
    order: int
    rate_cap: float
    pending: bool
    watcher: Callable[[], None] | None


_Entry = tuple[float, int, Flow]


class Link:
    """Rates are in bytes a second. With a trace, time is measured in the bytes that the trace has offered."""

    __slots__ = (
        "_by_cap", "_capped", "_capped_rate", "_clock", "_count", "_due", "_finished", "_now", "_served",
        "_shared", "_timer", "_timer_due", "_watched", "capacity", "trace",
    )  # fmt: skip

    def __init__(self, clock: Clock, bit_rate: float | BandwidthTrace) -> None:
        self.trace = bit_rate if isinstance(bit_rate, BandwidthTrace) else None
        self.capacity = 1.0 if isinstance(bit_rate, BandwidthTrace) else bit_rate / 8
        self._clock = clock
        self._by_cap: list[_Entry] = []  # the capped flows come first
        self._capped: list[_Entry] = []  # by finish
        self._shared: list[_Entry] = []  # by finish
        self._finished: list[Flow] = []
        self._now = self._served = self._capped_rate = 0.0
        self._due = self._timer_due = inf
        self._count = self._watched = 0

    def add_flow(self, now: float, size: float, rate_cap: float) -> Flow:
        if self.trace:
            now, rate_cap = self.trace.bytes_by(now), 1.0
        by_cap, capped, shared = self._by_cap, self._capped, self._shared
        if self._due <= now:
            self._advance(now)
        flow = Flow()
        flow.order = self._count = order = self._count + 1
        flow.rate_cap, flow.pending, flow.watcher = rate_cap, True, None
        if shared:
            self._served += (now - self._now) * (self.capacity - self._capped_rate) / len(shared)
        self._now = now
        insort(by_cap, (rate_cap, order, flow))
        if rate_cap * (len(shared) + 1) < self.capacity - self._capped_rate or (
            capped and by_cap[len(capped)][0] > rate_cap
        ):
            self._capped_rate += rate_cap
            flow.finish = finish = now + size / rate_cap
            insort(capped, (finish, order, flow))
        else:
            flow.finish = finish = self._served + size
            insort(shared, (finish, order, flow))
        while capped and by_cap[len(capped) - 1][0] * len(shared) > self.capacity - self._capped_rate:
            self._make_shared(by_cap[len(capped) - 1][2])
        self._update_due()
        return flow

    def watch(self, now: float, flow: Flow, watcher: Callable[[], None]) -> bool:
        """Calls `watcher` when the flow finishes. Returns False, and never calls it, if it has already."""
        own_now = self.trace.bytes_by(now) if self.trace else now
        if self._due <= own_now:
            self._advance(own_now)
        if flow.pending:
            flow.watcher = watcher
            self._watched += 1
            if self._due < self._timer_due:
                self._set_timer(now)
        return flow.pending

    def remove_flow(self, now: float, flow: Flow) -> float:
        """Takes a flow off the link, and returns the bytes that it had left to send."""
        if self.trace:
            now = self.trace.bytes_by(now)
        if flow.watcher:
            flow.watcher = None
            self._watched -= 1
        self._advance(now)
        if not flow.pending:
            return 0.0
        if self._shared:
            self._served += (now - self._now) * (self.capacity - self._capped_rate) / len(self._shared)
        self._now = now
        is_capped = bisect_left(self._by_cap, (flow.rate_cap, flow.order)) < len(self._capped)
        queue = self._capped if is_capped else self._shared
        del queue[bisect_left(queue, (flow.finish, flow.order))]
        remaining = (flow.finish - now) * flow.rate_cap if is_capped else flow.finish - self._served
        self._release(flow, is_capped)
        self._update_due()
        return max(remaining, 0.0)

    def _advance(self, now: float) -> None:
        """Finishes every flow that is due by `now`, in order."""
        capped, shared = self._capped, self._shared
        while (due := self._due) <= now:
            is_capped = capped[0][0] <= due if capped else False
            if shared:
                self._served += (due - self._now) * (self.capacity - self._capped_rate) / len(shared)
            self._now = due
            flow = (capped if is_capped else shared).pop(0)[2]
            if flow.watcher:
                self._finished.append(flow)
            if capped or shared:
                self._release(flow, is_capped)
                self._update_due()
            else:
                flow.pending = False
                self._by_cap.clear()
                self._served = self._capped_rate = 0.0
                self._due = inf

    def _release(self, flow: Flow, is_capped: bool) -> None:
        """Gives a departing flow's bandwidth to the others, some of which may then reach their caps."""
        by_cap, capped, shared = self._by_cap, self._capped, self._shared
        flow.pending = False
        del by_cap[bisect_left(by_cap, (flow.rate_cap, flow.order))]
        if is_capped:
            self._capped_rate = self._capped_rate - flow.rate_cap if capped else 0.0
        while shared and by_cap[len(capped)][0] * len(shared) < self.capacity - self._capped_rate:
            self._make_capped(by_cap[len(capped)][2])

    def _make_capped(self, flow: Flow) -> None:
        del self._shared[bisect_left(self._shared, (flow.finish, flow.order))]
        self._capped_rate += flow.rate_cap
        flow.finish = self._now + (flow.finish - self._served) / flow.rate_cap
        insort(self._capped, (flow.finish, flow.order, flow))

    def _make_shared(self, flow: Flow) -> None:
        del self._capped[bisect_left(self._capped, (flow.finish, flow.order))]
        self._capped_rate = self._capped_rate - flow.rate_cap if self._capped else 0.0
        flow.finish = self._served + (flow.finish - self._now) * flow.rate_cap
        insort(self._shared, (flow.finish, flow.order, flow))

    def _update_due(self) -> None:
        """Computes when the next flow finishes."""
        capped, shared = self._capped, self._shared
        due = capped[0][0] if capped else inf
        if shared:
            first = self._now + (shared[0][0] - self._served) * len(shared) / (
                self.capacity - self._capped_rate
            )
            if first < due:
                due = first
        self._due = due
        if due < self._timer_due and self._watched:
            self._set_timer(self._clock.now)

    def _set_timer(self, now: float) -> None:
        self._timer_due = due = self._due
        delay = (self.trace.time_of(due) if self.trace else due) - now
        self._timer = self._clock.call_later(delay if delay > 0 else 0.0, self._on_timer)

    def _on_timer(self, timer: object) -> None:
        if timer is not self._timer:  # an earlier timer replaced this one
            return
        timer_due, self._timer_due = self._timer_due, -inf  # no new timer until the watchers have run
        self._advance(timer_due)
        finished = self._finished
        for flow in finished:
            if watcher := flow.watcher:
                flow.watcher = None
                self._watched -= 1
                watcher()
        finished.clear()
        self._timer_due = inf
        if self._watched:
            self._set_timer(self._clock.now)
