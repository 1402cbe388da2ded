"""The sending end of one TCP connection.

Segments travel in bursts, whose acknowledgements clock the congestion window as in TCP itself. Once the
window has settled, the rest of a long message is a steady stretch: one flow with a max-min fair share of each
link, and no events in between.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from firma_net.network.burst import Burst, Part
from firma_net.network.clock import Clock, Timer
from firma_net.network.route import Path, Route
from firma_net.network.sawtooth import Sawtooth
from firma_net.network.sharing import Flow
from firma_net.network.tcp import (
    HEADER,
    HYSTART_DELAYS,
    INITIAL_WINDOW,
    MAX_TIMEOUT,
    MIN_TIMEOUT,
    PACKET,
    PROBE_SLACK,
    SEGMENT,
    CongestionWindow,
)

BURSTS_A_ROUND_TRIP = 4  # the least, while a connection keeps its path busy
# A window has settled when it is at its limit, has backed off so often, or keeps a queue standing.
SETTLING_BACK_OFFS = 2
STANDING_QUEUE = 0.25  # of the path's own round trip
STRETCH_WINDOWS = 24  # the least that a steady stretch carries
# A path is loss-limited if random loss holds the window near its initial size, and the path has room for
# many such windows. Slow start and queues then hardly matter, so an idle window stays settled.
LIMITING_LOSS, ROOMY_PATH = 0.008, 6 * INITIAL_WINDOW
LOSS_LIMITED_STRETCH_WINDOWS = 8
# After so many timeouts in a row, the probe included, the rest is a stretch too. The link then has more
# senders than its queue has places. Real ones drift apart and keep it full, while ours would retry in step.
CROWDED_TIMEOUTS = 2

_sawtooth = lru_cache(maxsize=4096)(Sawtooth)  # like messages on like paths share what it has worked out


class Stretch(NamedTuple):
    flow: Flow
    part: Part
    segments: int
    lost: int
    final_window: float
    began: float


class Sender:
    __slots__ = (
        "_back_offs", "_backed_off_at", "_base_round_trip", "_bottleneck", "_clock", "_in_flight",
        "_last_acked", "_last_sent", "_limit", "_loss_limited", "_most_in_flight", "_on_progress", "_parts",
        "_recovering", "_round_trip", "_route", "_settled", "_stretch", "_stretch_windows", "_timeouts",
        "_timer", "_unnoticed", "_variation", "_variation_fell_at", "_window", "_window_limited",
    )  # fmt: skip

    def __init__(
        self,
        clock: Clock,
        path: Path,
        back: Path,
        window_bytes: float,
        gaps: Iterator[int],
        on_progress: Callable[[], None],
    ) -> None:
        """`on_progress` is called when a part has left, and when its time of arrival is known."""
        self._clock, self._on_progress = clock, on_progress
        self._route = Route(clock, path, back, gaps, self._deliver, self._acknowledge)
        self._limit = max(window_bytes / SEGMENT, 1.0)
        self._base_round_trip = path.latency + back.latency
        self._bottleneck = min(path.links, key=lambda link: link.peak_rate)
        holds = self._bottleneck.rate * self._base_round_trip / PACKET
        self._loss_limited = path.loss >= LIMITING_LOSS and holds >= ROOMY_PATH
        self._stretch_windows = LOSS_LIMITED_STRETCH_WINDOWS if self._loss_limited else STRETCH_WINDOWS
        self._parts: list[Part] = []  # that are incomplete, the oldest first
        self._restart()

    def _restart(self) -> None:
        self._window = CongestionWindow()
        self._round_trip = self._base_round_trip  # smoothed
        # What the timeout adds to it (RFC 6298). As in Linux, it falls towards MIN_TIMEOUT each round trip.
        self._variation, self._variation_fell_at = max(2 * self._base_round_trip, MIN_TIMEOUT), -inf
        self._in_flight = self._most_in_flight = self._back_offs = self._timeouts = 0
        self._unnoticed: list[tuple[Part, int, float]] = []  # losses that no acknowledgement has shown yet
        self._backed_off_at = self._last_sent = self._last_acked = -inf
        self._window_limited = self._recovering = self._settled = False
        self._stretch: Stretch | None = None
        self._timer: Timer | None = None

    def send(self, part: Part) -> None:
        now = self._clock.now
        if not self._in_flight and not self._stretch and self._last_sent > -inf:
            idle, timeout = now - self._last_sent, self._round_trip + self._variation
            self._window.restart(idle, timeout)
            self._most_in_flight, self._window_limited, self._recovering = 0, False, False
            if idle > timeout and not self._loss_limited:
                self._settled, self._back_offs = False, 0
        self._parts.append(part)
        self._transmit(now, 0.0, inf)

    def interrupt(self) -> None:
        """What is under way is lost, and the window starts again. Incomplete parts must be sent anew."""
        if stretch := self._stretch:
            self._end_stretch(stretch, 1 - stretch.flow.stop(self._clock.now) / stretch.flow.size)
        if self._timer:
            self._timer.cancel()
        self._route.clear()
        self._restart()
        for part in self._parts:
            part.unsent = part.missing
        self._parts = []

    def _transmit(self, now: float, span: float, most: float) -> None:
        """Sends what the window allows, over `span` seconds, and `most` segments at most."""
        size = self._window.size
        if size > self._limit:
            size = self._limit
        room = int(size) - self._in_flight
        for part in self._parts:
            if unsent := part.unsent:
                if not self._stretch and (
                    (self._settled and unsent > self._stretch_windows * size)
                    or self._timeouts > CROWDED_TIMEOUTS
                    or not self._base_round_trip  # there is no window to wait for, so times are exact
                ):
                    self._begin_stretch(now, part)
                    break
                if unsent >= room:
                    self._window_limited = True
                count = unsent if unsent < room else room
                if count > most:
                    count = int(most)
                if count <= 0:
                    break
                self._send_burst(now, part, count, span * count / room)
                room, most = room - count, most - count
            if self._stretch and part is self._stretch.part:  # later parts wait for it
                break
        if not self._route.bursts:
            self._await_timeout(now)

    def _send_burst(self, now: float, part: Part, count: int, span: float) -> None:
        part.unsent -= count
        part.sent += count
        self._in_flight += count
        if self._in_flight > self._most_in_flight:
            self._most_in_flight = self._in_flight
        self._last_sent = now
        longest, window = self._round_trip / BURSTS_A_ROUND_TRIP, self._window
        if longest > HYSTART_DELAYS[1] and window.size < window.threshold and window.size < self._limit:
            longest = HYSTART_DELAYS[1]  # or HyStart would take the wait behind one burst for a queue
        self._route.send(now, part, count, span, longest)
        if not part.unsent and not part.left and not self._stretch:
            part.left = True
            self._on_progress()

    def _deliver(self, part: Part, count: int, time: float) -> None:
        part.missing -= count
        if time > part.arrives:
            part.arrives = time
        if not part.missing:
            self._parts.remove(part)
            self._on_progress()

    def _acknowledge(self, burst: Burst) -> None:
        now, count, window = self._clock.now, burst.count, self._window
        if count:
            self._in_flight -= count
            self._last_acked, self._timeouts = now, 0
            round_trip = now - burst.sent_at
            # Each acknowledgement is for two segments, and has a weight of an eighth (RFC 6298).
            self._round_trip += (round_trip - self._round_trip) * (count / 16 if count < 16 else 1)
            if self._variation > MIN_TIMEOUT and burst.sent_at >= self._variation_fell_at:
                self._variation -= (self._variation - MIN_TIMEOUT) / 4
                self._variation_fell_at = now
            if burst.sent_at >= self._backed_off_at:
                self._recovering = False
            if self._unnoticed and self._notice_losses(now):
                self._send_burst(now, next(part for part in self._parts if part.unsent), 1, 0.0)
            grows = not self._recovering
            if grows and window.size < window.threshold:
                limit = 2 * min(self._most_in_flight, self._limit)
                window.slow_start(now, count, burst.sent_at, burst.span, limit)
            elif grows and self._window_limited and window.size < self._limit:
                window.avoid_congestion(now, count, self._base_round_trip)
                if round_trip > (1 + STANDING_QUEUE) * self._base_round_trip + HYSTART_DELAYS[0]:
                    self._settled = True
            if window.size >= self._limit:
                self._settled = True
        if burst.lost:
            self._unnoticed.append((burst.part, burst.lost, burst.sent_at))
        if count:
            # In recovery, proportional rate reduction (RFC 6937) sends no faster than slow start would.
            self._transmit(now, burst.span, 2 * count if self._recovering else inf)
        elif not self._route.bursts:
            self._await_timeout(now)

    # Losses. As with RACK (RFC 8985), the acknowledgement of any later segment shows them.

    def _notice_losses(self, now: float) -> bool:
        """Queues the lost segments again. Returns whether one goes at once, as it does at a back-off."""
        backs_off = False
        for part, count, sent_at in self._unnoticed:
            part.unsent += count
            self._in_flight -= count
            backs_off |= sent_at >= self._backed_off_at and not self._recovering
        self._unnoticed.clear()
        if backs_off:
            self._window.back_off()
            self._backed_off_at, self._recovering = now, True
            self._back_offs += 1
            self._settled |= self._back_offs >= SETTLING_BACK_OFFS
        return backs_off and any(part.unsent for part in self._parts)

    def _await_timeout(self, now: float) -> None:
        """Nothing is under way. If segments were lost, only a timer can show it."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._unnoticed:
            self._route.clear()
            return
        timeout = self._round_trip + self._variation
        since = max(self._last_sent, self._last_acked)
        if self._recovering or self._timeouts:
            wait = min(timeout * 2 ** min(max(self._timeouts - 1, 0), 10), MAX_TIMEOUT)
            self._timer = self._clock.call_at(max(since + wait, now), self._time_out)
        else:
            wait = min(2 * self._round_trip + (MIN_TIMEOUT if self._in_flight == 1 else PROBE_SLACK), timeout)
            self._timer = self._clock.call_at(max(since + wait, now), self._probe)

    def _probe(self, _: Timer) -> None:
        """A tail loss probe: one segment is sent again, and its acknowledgement shows the other losses."""
        if not self._route.bursts and self._unnoticed:
            part, count, sent_at = self._unnoticed.pop()
            self._unnoticed.append((part, count - 1, sent_at))
            part.unsent, self._in_flight, self._timeouts = part.unsent + 1, self._in_flight - 1, 1
            self._send_burst(self._clock.now, part, 1, 0.0)

    def _time_out(self, _: Timer) -> None:
        if not self._route.bursts and self._unnoticed:
            now = self._clock.now
            self._notice_losses(now)
            self._window.time_out()
            self._backed_off_at, self._recovering = now, False
            self._timeouts = max(self._timeouts, 1) + 1
            self._transmit(now, 0.0, inf)

    # Steady stretches.

    def _begin_stretch(self, now: float, part: Part) -> None:
        route, segments, bottleneck = self._route, part.unsent, self._bottleneck
        part.unsent = 0
        sawtooth = _sawtooth(
            round_trip=self._base_round_trip,
            loss=route.path.loss,
            rate=bottleneck.peak_rate / part.packet_bytes,
            queue=bottleneck.depth * bottleneck.rate / PACKET,
            limit=self._limit,
        )
        window = self._window.size
        if self._loss_limited and self._settled:  # slow start would be there in one round trip
            window = max(window, min(self._window.threshold, 2 * window))
        seconds, lost, window = sawtooth.run(window, segments, route.gaps)
        size = (segments + lost) * part.packet_bytes
        if self._base_round_trip and route.is_two_way:
            size += segments * HEADER / 2  # the acknowledgements of the data that comes the other way
            if bottleneck.delays_acks and not self._loss_limited:
                # A like message the other way is gone sooner if its links are faster.
                overlap = min(bottleneck.rate / min(link.rate for link in route.back.links), 1)
                senders = bottleneck.senders + len(bottleneck.flows) + (not route.busy)
                size /= 1 - overlap * sawtooth.two_way_idleness(senders)
        flow = Flow(now, route.path.links, size, size / seconds, self._finish_stretch)
        self._stretch = Stretch(flow, part, segments, lost, final_window=window, began=now)

    def _end_stretch(self, stretch: Stretch, share: float) -> None:
        """Counts that share of it as sent. The last segment is left for `_deliver`."""
        self._stretch = None
        stretch.part.sent += (stretch.segments + stretch.lost) * share
        stretch.part.missing -= min(int(stretch.segments * share), stretch.segments - 1)

    def _finish_stretch(self) -> None:
        now, stretch = self._clock.now, self._stretch
        assert stretch
        self._end_stretch(stretch, 1.0)
        if self._base_round_trip:
            rate = stretch.segments / max(now - stretch.began, self._base_round_trip)
            in_flight = rate * (self._base_round_trip + self._route.depth / 2)
            self._window.resume_at(max(min(stretch.final_window, in_flight), 2.0))
            self._variation = MIN_TIMEOUT
        self._last_sent, self._timeouts, stretch.part.left = now, 0, True
        self._deliver(stretch.part, 1, now + self._route.path.latency)
        self._on_progress()
        self._transmit(now, 0.0, inf)
