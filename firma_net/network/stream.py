"""One direction of a persistent connection, and the transfers on it.

A transfer starts a flow on the sender's uplink and one on the receiver's downlink. When both have finished,
the congestion window decides when the last byte leaves. That byte arrives one latency later, plus the wait
for any late retransmissions.
"""

from collections.abc import Callable, Iterator
from math import inf, nextafter

from firma_net.network.clock import Clock, Timer
from firma_net.network.link import Flow, Link
from firma_net.network.tcp import HEADER, SEGMENT, CongestionWindow


class Transfer:
    """One message in transit. `sent_bytes` and `wire_bytes` are exact only in a pause or after arrival."""

    __slots__ = (
        "_arrives", "_leaves", "_on_arrival", "_paused_at", "_remaining", "_start", "_stream", "_timer",
        "_total", "sent_bytes", "size", "wire_bytes",
    )  # fmt: skip

    def __init__(
        self, stream: "Stream", size: int, total: int, now: float, on_arrival: Callable[["Transfer"], None]
    ) -> None:
        self._stream, self._on_arrival, self._start = stream, on_arrival, now
        self.size = self.sent_bytes = size
        self.wire_bytes = self._total = total
        self._leaves = self._arrives = self._paused_at = inf

    def pause(self) -> None:
        """Stops the transfer and frees its links. A stream's transfers must be paused together, in order."""
        if self._paused_at != inf:
            return
        stream = self._stream
        self._paused_at = now = stream._clock.now
        if self._leaves == inf:
            self._remaining = stream._remove_flows(now)
            progress = stream._progress(now - self._start, max(self._remaining))
        else:
            self._timer.cancel()
            progress = (now - self._start) / (self._leaves - self._start) if now < self._leaves else 1.0
        stream._hold(leaving=now < self._leaves)
        self.sent_bytes, self.wire_bytes = int(self.size * progress), int(self._total * progress)

    def resume(self) -> None:
        """Continues the transfer from where it was paused."""
        if self._paused_at == inf:
            return
        stream = self._stream
        now = stream._clock.now
        paused_at, self._paused_at = self._paused_at, inf
        self.sent_bytes, self.wire_bytes = self.size, self._total
        self._start += now - paused_at
        if self._leaves == inf:
            stream._add_flows(now, *self._remaining)
            return
        leaving = paused_at < self._leaves
        self._leaves = now + (self._leaves - paused_at)
        self._schedule_arrival(now, now + (self._arrives - paused_at))
        if leaving:
            stream._free(now, self._leaves)

    def _schedule_arrival(self, now: float, arrives: float) -> None:
        stream = self._stream
        delay = _delay(now, arrives if arrives > stream._last_arrival else stream._last_arrival)
        stream._last_arrival = self._arrives = now + delay
        self._timer: Timer = stream._clock.call_later(delay, self._arrive)

    def _arrive(self, _: Timer) -> None:
        self._on_arrival(self)


class Stream:
    __slots__ = (
        "_clock", "_downlink", "_flows", "_free_at", "_jitter", "_last_arrival", "_latency", "_on_ready",
        "_rate_cap", "_ready_timer", "_segments", "_sending", "_size", "_uplink", "_window", "round_trip",
    )  # fmt: skip

    def __init__(
        self,
        clock: Clock,
        uplink: Link,
        downlink: Link,
        window: CongestionWindow,
        latency: float,
        jitter: Iterator[float] | None,
    ) -> None:
        self._clock, self._uplink, self._downlink = clock, uplink, downlink
        self._window, self._latency, self._jitter = window, latency, jitter
        self.round_trip = window.round_trip
        self._free_at = self._last_arrival = -inf
        self._on_ready: Callable[[], None] | None = None
        self._ready_timer: Timer | None = None

    @property
    def ready(self) -> bool:
        """Whether the last byte of the previous transfer has left."""
        return self._clock.now >= self._free_at

    def when_ready(self, callback: Callable[[], None]) -> None:
        """Have `callback` called once, when the stream is ready. It replaces one that is still waiting."""
        self._on_ready = callback
        if self._free_at != inf and not self._ready_timer:
            self._free(self._clock.now, self._free_at)

    def send(self, size: int, on_arrival: Callable[[Transfer], None]) -> Transfer:
        now, uplink, downlink, window = self._clock.now, self._uplink, self._downlink, self._window
        assert now >= self._free_at, "the stream is not ready"
        self._segments = segments = -(-size // SEGMENT) or 1
        wire: float = size + segments * HEADER
        up = uplink.trace.rate_for(now, wire) if uplink.trace else uplink.capacity
        down = downlink.trace.rate_for(now, wire) if downlink.trace else downlink.capacity
        rate = up if up < down else down
        self._rate_cap = rate * window.open(now, now - self._free_at, segments, rate * segments / wire)
        if window.lost:
            wire += wire * window.lost // segments
        self._size, self._free_at = wire, inf
        total = int(wire) + (segments + 1) // 2 * HEADER
        self._sending = transfer = Transfer(self, size, total, now, on_arrival)
        self._add_flows(now, wire, wire)
        return transfer

    def reset(self) -> None:
        """Start a new connection. The old one's transfers must be paused, and are never resumed."""
        self._hold(leaving=True)
        self._window.reset()
        self._free_at, self._on_ready = -inf, None

    def _add_flows(self, now: float, up: float, down: float) -> None:
        self._flows: tuple[Flow, Flow] = (
            self._uplink.add_flow(now, up, self._rate_cap),
            self._downlink.add_flow(now, down, self._rate_cap),
        )
        self._wait_for_links()

    def _wait_for_links(self) -> None:
        now, (up, down) = self._clock.now, self._flows
        if up.pending and self._uplink.watch(now, up, self._wait_for_links):
            return
        if down.pending and self._downlink.watch(now, down, self._wait_for_links):
            return
        transfer = self._sending
        del self._sending  # an idle stream must not keep its last message in memory
        start = transfer._start
        alone = self._size / self._rate_cap
        leaves = start + self._window.close(
            start, now - start if now - start > alone else alone, self._segments
        )
        transfer._leaves = leaves = leaves if leaves > now else now
        latency = max(self._latency + next(self._jitter), 0.0) if self._jitter else self._latency
        self._free(now, leaves)
        transfer._schedule_arrival(now, leaves + self._window.late + latency)

    def _remove_flows(self, now: float) -> tuple[float, float]:
        return self._uplink.remove_flow(now, self._flows[0]), self._downlink.remove_flow(now, self._flows[1])

    def _progress(self, elapsed: float, remaining: float) -> float:
        """The fraction of the current transfer that is done, as limited by the links and by the window."""
        alone = self._window.duration(self._size / self._rate_cap, self._segments)
        return max(0.0, min(1 - remaining / self._size, elapsed / alone))

    def _hold(self, leaving: bool) -> None:
        self._last_arrival = -inf  # resuming sets it again
        if leaving:
            self._free_at = inf
            if self._ready_timer:
                self._ready_timer.cancel()
                self._ready_timer = None

    def _free(self, now: float, at: float) -> None:
        self._free_at = at
        if self._on_ready and not self._ready_timer:
            self._ready_timer = self._clock.call_later(_delay(now, max(at, now)), self._call_ready)

    def _call_ready(self, _: Timer) -> None:
        self._ready_timer = None
        if self.ready and (callback := self._on_ready):
            self._on_ready = None
            callback()
        elif self._free_at != inf:  # another transfer came first
            self._free(self._clock.now, self._free_at)


def _delay(now: float, at: float) -> float:
    """The delay from `now` to `at`, rounded up so that it never ends early."""
    delay = at - now
    return delay if now + delay >= at else nextafter(delay, inf)
