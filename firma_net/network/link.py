"""One uplink or downlink, shared fairly by the transfers on it.

A transfer claims bytes of the link, and has a pace: the most that it could use. Claims whose pace is below
the fair share run at their pace; the others split the rest equally. Those others all advance together, so one
counter (`_served`) stands for the progress of them all, and no event walks through the claims.

The link catches up with the clock only when it is touched, and sets a timer only while a claim is watched.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from math import inf

from firma_net.network.bandwidth import Bandwidth
from firma_net.network.clock import Clock


class Claim:
    """`finish` is a time while the claim is paced, else a reading of the link's counter."""

    __slots__ = ("finish", "order", "pace", "pending", "watcher")

    finish: float
    order: int
    pace: float
    pending: bool
    watcher: Callable[[], None] | None


Entry = tuple[float, int, Claim]


class Link:
    """Rates are in bytes a second. With a trace, the link's time is the bytes that it has offered."""

    __slots__ = (
        "_alarm", "_by_pace", "_clock", "_count", "_due", "_load", "_now", "_paced", "_served", "_shared",
        "_timer", "_watched", "_woken", "capacity", "trace",
    )  # fmt: skip

    def __init__(self, clock: Clock, bit_rate: float | Bandwidth) -> None:
        self.trace = bit_rate if isinstance(bit_rate, Bandwidth) else None
        self.capacity = 1.0 if isinstance(bit_rate, Bandwidth) else bit_rate / 8
        self._clock = clock
        self._by_pace: list[Entry] = []  # the paced claims come first
        self._paced: list[Entry] = []  # by finish
        self._shared: list[Entry] = []  # by finish
        self._woken: list[Claim] = []
        self._now = self._served = self._load = 0.0
        self._due = self._alarm = inf
        self._count = self._watched = 0

    def claim(self, now: float, size: float, pace: float) -> Claim:
        if self.trace:
            now, pace = self.trace.bytes_by(now), 1.0
        by_pace, paced, shared = self._by_pace, self._paced, self._shared
        if self._due <= now:
            self._catch_up(now)
        claim = Claim()
        claim.order = self._count = order = self._count + 1
        claim.pace, claim.pending, claim.watcher = pace, True, None
        if shared:
            self._served += (now - self._now) * (self.capacity - self._load) / len(shared)
        self._now = now
        insort(by_pace, (pace, order, claim))
        if pace * (len(shared) + 1) < self.capacity - self._load or (paced and by_pace[len(paced)][0] > pace):
            self._load += pace
            claim.finish = finish = now + size / pace
            insort(paced, (finish, order, claim))
        else:
            claim.finish = finish = self._served + size
            insort(shared, (finish, order, claim))
        while paced and by_pace[len(paced) - 1][0] * len(shared) > self.capacity - self._load:
            self._make_shared(by_pace[len(paced) - 1][2])
        self._plan()
        return claim

    def watch(self, now: float, claim: Claim, watcher: Callable[[], None]) -> bool:
        """Have `watcher` called when the claim is served. False, and no call, if it has been already."""
        own_now = self.trace.bytes_by(now) if self.trace else now
        if self._due <= own_now:
            self._catch_up(own_now)
        if claim.pending:
            claim.watcher = watcher
            self._watched += 1
            if self._due < self._alarm:
                self._set_alarm(now)
        return claim.pending

    def withdraw(self, now: float, claim: Claim) -> float:
        """Take a claim off the link, and return the bytes that it still lacked."""
        if self.trace:
            now = self.trace.bytes_by(now)
        if claim.watcher:
            claim.watcher = None
            self._watched -= 1
        self._catch_up(now)
        if not claim.pending:
            return 0.0
        if self._shared:
            self._served += (now - self._now) * (self.capacity - self._load) / len(self._shared)
        self._now = now
        is_paced = bisect_left(self._by_pace, (claim.pace, claim.order)) < len(self._paced)
        queue = self._paced if is_paced else self._shared
        del queue[bisect_left(queue, (claim.finish, claim.order))]
        lacking = (claim.finish - now) * claim.pace if is_paced else claim.finish - self._served
        self._release(claim, is_paced)
        self._plan()
        return max(lacking, 0.0)

    def _catch_up(self, now: float) -> None:
        paced, shared = self._paced, self._shared
        while (due := self._due) <= now:
            is_paced = paced[0][0] <= due if paced else False
            if shared:
                self._served += (due - self._now) * (self.capacity - self._load) / len(shared)
            self._now = due
            claim = (paced if is_paced else shared).pop(0)[2]
            if claim.watcher:
                self._woken.append(claim)
            if paced or shared:
                self._release(claim, is_paced)
                self._plan()
            else:
                claim.pending = False
                self._by_pace.clear()
                self._served = self._load = 0.0
                self._due = inf

    def _release(self, claim: Claim, is_paced: bool) -> None:
        """Hand what a claim used to the others."""
        by_pace, paced, shared = self._by_pace, self._paced, self._shared
        claim.pending = False
        del by_pace[bisect_left(by_pace, (claim.pace, claim.order))]
        if is_paced:
            self._load = self._load - claim.pace if paced else 0.0
        while shared and by_pace[len(paced)][0] * len(shared) < self.capacity - self._load:
            self._make_paced(by_pace[len(paced)][2])

    def _make_paced(self, claim: Claim) -> None:
        del self._shared[bisect_left(self._shared, (claim.finish, claim.order))]
        self._load += claim.pace
        claim.finish = self._now + (claim.finish - self._served) / claim.pace
        insort(self._paced, (claim.finish, claim.order, claim))

    def _make_shared(self, claim: Claim) -> None:
        del self._paced[bisect_left(self._paced, (claim.finish, claim.order))]
        self._load = self._load - claim.pace if self._paced else 0.0
        claim.finish = self._served + (claim.finish - self._now) * claim.pace
        insort(self._shared, (claim.finish, claim.order, claim))

    def _plan(self) -> None:
        """Find when the next claim is served."""
        paced, shared = self._paced, self._shared
        due = paced[0][0] if paced else inf
        if shared:
            first = self._now + (shared[0][0] - self._served) * len(shared) / (self.capacity - self._load)
            if first < due:
                due = first
        self._due = due
        if due < self._alarm and self._watched:
            self._set_alarm(self._clock.now)

    def _set_alarm(self, now: float) -> None:
        self._alarm = due = self._due
        delay = (self.trace.time_of(due) if self.trace else due) - now
        self._timer = self._clock.call_later(delay if delay > 0 else 0.0, self._ring)

    def _ring(self, timer: object) -> None:
        if timer is not self._timer:  # an earlier alarm took its place
            return
        alarm, self._alarm = self._alarm, -inf  # no new alarm until the watchers have been called
        self._catch_up(alarm)
        woken = self._woken
        for claim in woken:
            if watcher := claim.watcher:
                claim.watcher = None
                self._watched -= 1
                watcher()
        woken.clear()
        self._alarm = inf
        if self._watched:
            self._set_alarm(self._clock.now)
