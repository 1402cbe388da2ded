"""The time that TCP's congestion control adds to a transfer.

Sizes are in segments, and rates in segments a second.

Slow start is stepped one round trip at a time. After a loss, congestion avoidance is a sawtooth, summed in
closed form from one sampled loss to the next. Which segments are lost depends only on the random stream,
never on rates or times. Drops by a full queue are not sampled: a transfer pays their expected cost.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from math import inf, log1p, sqrt

from firma_net.streams import stream

SEGMENT = 1448
HEADER = 54  # TCP with timestamps, IP and framing; also the size of an acknowledgement
INITIAL_WINDOW = 10.0
MIN_TIMEOUT, MAX_TIMEOUT = 0.2, 60.0
DUPLICATE_ACKS = 3  # fast retransmit needs this many segments after a lost one; else a timeout follows
BACK_OFF = 0.7  # CUBIC's β
RENO_GROWTH = 3 * (1 - BACK_OFF) / (1 + BACK_OFF)  # segments a round trip in CUBIC's Reno-friendly region
CUBIC_C = 0.4
CODEL_TARGET = 0.005  # seconds of standing queue that CoDel allows
CODEL_INTERVAL = 0.1  # seconds for which CoDel tolerates a longer queue
DROP_GAP = CODEL_INTERVAL / 2  # CoDel's drops are interval / √count apart; this takes a count of 4
SAMPLED_LOSSES = 96  # in one transfer; the rest of it goes at the sawtooth's mean rate


class CongestionWindow:
    """One stream's congestion window. Call `open` when a transfer starts, and `close` when its flows end."""

    __slots__ = (
        "_gaps", "_link_seconds", "_loss", "_loss_seconds", "_min_seconds", "_room", "_round_ends", "_size",
        "_size_after_loss", "_slow_start_segments", "_threshold", "_until_loss", "_wait", "_waiting", "late",
        "lost", "round_trip",
    )  # fmt: skip

    def __init__(self, round_trip: float, loss: float, gaps: Iterator[int]) -> None:
        """`gaps` yields the number of transmissions from each loss to the next."""
        self.round_trip, self._loss, self._gaps = round_trip, loss, gaps
        self._until_loss = next(gaps) if loss else inf
        self.reset()

    def reset(self) -> None:
        self._size = self._room = INITIAL_WINDOW  # room: what may still be sent before the round ends
        self._threshold = inf  # ssthresh: the size at which slow start ends
        self._round_ends = -inf

    def open(self, now: float, idle: float, segments: int, rate: float) -> float:
        """Sample the transfer's losses, and return the share of `rate` that it can use after slow start."""
        round_trip = self.round_trip
        if now >= self._round_ends:
            used = self._size - self._room
            if 2 * used > self._size and self._size < self._threshold:
                self._size = min(2 * used, self._threshold)
            if idle > (timeout := round_trip + MIN_TIMEOUT) and self._size > INITIAL_WINDOW:
                # Halved for each timeout of idleness, as in RFC 2861 and Linux.
                self._size = max(self._size * 0.5 ** (idle // timeout), INITIAL_WINDOW)
            self._room, self._round_ends = self._size, now + round_trip
        self._wait = self._round_ends - now
        self._slow_start_segments: float = segments
        self.lost = 0
        self._min_seconds = self._loss_seconds = self._waiting = self._size_after_loss = 0.0
        if segments < self._until_loss and self._threshold == inf:
            self._until_loss -= segments
            return 1.0
        return self._open_lossy(segments, rate)

    def _open_lossy(self, segments: int, rate: float) -> float:
        losses, at, gaps = [], int(self._until_loss), self._gaps
        skipped = 0
        while at <= segments:
            losses.append(at)
            if len(losses) == SAMPLED_LOSSES:
                skipped, at = segments - at, segments + next(gaps)
                break
            at += next(gaps) - 1  # a gap starts with the lost segment's retransmission
        self._until_loss = at - segments
        self.lost = len(losses)

        # Every segment acknowledged in slow start lets two more go, until a loss is noticed.
        grown = min(losses[0] - 1 if losses else segments, max(self._threshold - self._size, 0))
        self._slow_start_segments = in_slow_start = min(self._room + 2 * grown, segments - skipped)
        seconds, self._waiting, size = _sawtooth(
            self.round_trip, self._loss, rate, self._size + grown, in_slow_start, segments - skipped, losses
        )
        if skipped:
            self.lost += round(skipped * self._loss / (1 - self._loss))
            seconds += skipped * _mean_seconds(self.round_trip, self._loss, rate)
        if losses or in_slow_start < segments:
            self._size_after_loss = size
        busy = seconds + (in_slow_start + self.lost) / rate
        self._min_seconds = busy + self._slow_start(in_slow_start, rate)[0]
        self._link_seconds = link_seconds = (segments + self.lost) / rate
        self._loss_seconds = busy - link_seconds  # what losses add to the links' time
        return link_seconds / busy

    def duration(self, busy: float, segments: int) -> float:
        """Seconds until the last segment leaves, if the links take `busy` seconds over the transfer."""
        return self._finish(busy, segments)[0]

    def close(self, start: float, busy: float, segments: int) -> float:
        """Returns the transfer's `duration`, and advances the window to its state after the transfer.

        It also sets `late`: the seconds by which retransmissions delay the arrival, but not the next
        transfer's start.
        """
        seconds, self.late, rounds, self._size, self._room = self._finish(busy, segments)
        if self._size_after_loss:
            self._size = self._size_after_loss
            self._threshold = 0.75 * self._size  # as in RFC 2861
            self._room, self._round_ends = 0.0, start + seconds + self.round_trip
        else:
            self._round_ends = start + self._wait + rounds * self.round_trip
        return seconds

    def _finish(self, busy: float, segments: int) -> tuple[float, float, int, float, float]:
        stall, rounds, size, room = self._slow_start(self._slow_start_segments, (segments + self.lost) / busy)
        seconds = busy + stall if busy + stall > self._min_seconds else self._min_seconds
        # A window that loss keeps small fills no queue.
        queued = max(busy - self._loss_seconds, self._link_seconds) if self._loss_seconds else busy
        unused, late = _queue_drops(self.round_trip, segments / queued, segments, self._size)
        weight = queued / busy
        return seconds + self._waiting + unused * weight, late * weight, rounds, size, room

    def _slow_start(self, segments: float, rate: float) -> tuple[float, int, float, float]:
        """Returns the seconds stalled for acks, the round trips added, the window and its room."""
        round_trip, size, allowed, at = self.round_trip, self._size, self._room, self._wait
        stall, rounds = 0.0, 0
        while allowed < segments:
            if at - allowed / rate > stall:
                stall = at - allowed / rate
            size += size
            rounds += 1
            if size >= rate * round_trip:  # the window has reached the bandwidth-delay product
                return stall, rounds, size, size
            allowed += size
            at += round_trip
        return stall, rounds, size, allowed - segments


def _queue_drops(round_trip: float, rate: float, segments: int, size: float) -> tuple[float, float]:
    """The mean cost of CoDel's drops: seconds of unused link, and seconds of late retransmission."""
    full, tolerated = rate * round_trip, rate * (CODEL_TARGET + CODEL_INTERVAL)
    # A standing queue forms once the window fills the path, or one window outlasts CoDel's interval.
    unqueued = 2 * (full if full < tolerated else tolerated) - size
    # A lone segment is never dropped.
    exposed = segments - 1 - tolerated - (unqueued if unqueued > 0 else 0.0)
    if exposed <= 0 or not round_trip:
        return 0.0, 0.0

    # The last drop is resent a round trip later, or after a timeout if too few segments follow it.
    late = round_trip - DROP_GAP / 2 if round_trip > DROP_GAP else round_trip * round_trip / (2 * DROP_GAP)
    timeouts = (DUPLICATE_ACKS - 1) / (rate * DROP_GAP)
    late += (round_trip + MIN_TIMEOUT) * (timeouts if timeouts < 1 else 1.0)
    if exposed < rate * CODEL_INTERVAL:  # a ramp keeps times continuous in the size
        late *= exposed / (rate * CODEL_INTERVAL)

    # After the first drop the window is a sawtooth, and after each back-off it may not fill the path.
    in_sawtooth = segments - 2 * (2 * full + rate * CODEL_INTERVAL)
    peak = full + rate * CODEL_TARGET + RENO_GROWTH * (1 + CODEL_INTERVAL / round_trip)
    trough = BACK_OFF * peak
    if in_sawtooth <= 0 or trough >= full:
        return 0.0, late
    return in_sawtooth / rate * (full - trough) * (full - trough) / (peak * peak - trough * trough), late


def _sawtooth(
    round_trip: float, loss: float, rate: float, size: float, sent: float, total: int, losses: list[int]
) -> tuple[float, float, float]:
    """Models congestion avoidance from segment `sent` to `total`.

    Returns the seconds spent sending, the seconds spent waiting to retransmit, and the final window.
    """
    growth = _growth(round_trip, loss)
    round_trip += 2 / rate  # an acknowledgement waits for two whole segments
    full, timeout = rate * round_trip, round_trip + MIN_TIMEOUT
    ceiling = full if full > INITIAL_WINDOW else INITIAL_WINDOW
    seconds = waiting = tail = noticed = 0.0
    previous, next_timeout, before = 0.0, timeout, size
    for at in (*losses, inf):
        if at > noticed:  # losses within one window cause only one back-off
            until = at + size if at + size < total else total  # a loss is noticed one window later
            if noticed:  # the window does not grow during fast recovery
                flat = size if size < until - sent else until - sent
                seconds += flat * round_trip / (size if size < full else full)
                sent += flat
            if until > sent:
                grown = sqrt(size * size + 2 * growth * (until - sent))
                if grown <= full:
                    seconds += (grown - size) / growth * round_trip
                else:
                    rounds = (full - size) / growth if size < full else 0.0
                    seconds += rounds * round_trip + (until - sent - rounds * (size + full) / 2) / rate
                size, sent = grown, until
            if size > ceiling:
                size = ceiling
            if at == inf:
                break
            before, noticed = size, sent
            size = size * BACK_OFF // 1 if size > 3 else 2.0
        if at == previous or before <= DUPLICATE_ACKS or total - at < DUPLICATE_ACKS:
            this_timeout = next_timeout if at == previous else timeout
            waiting += round_trip + this_timeout  # the timer starts again at the last acknowledgement
            next_timeout = min(2 * this_timeout, MAX_TIMEOUT)
            size, tail = max(size * BACK_OFF, 2.0), 0.0
        else:
            next_timeout = timeout
            if noticed == total:  # the resend may be the last segment to leave
                tail = max(0.0, round_trip - (total - at) * round_trip / min(before, full))
        previous = at
    return seconds, waiting + tail, size


@lru_cache(maxsize=4096)
def _growth(round_trip: float, loss: float) -> float:
    """The window's growth in segments a round trip.

    It is Reno's, or on long paths with little loss, the growth that gives CUBIC's mean window (RFC 9438,
    section 5).
    """
    cubic = (CUBIC_C * (3 + BACK_OFF) / (4 * (1 - BACK_OFF))) ** 0.25 * (round_trip / loss) ** 0.75
    return max(RENO_GROWTH, cubic * cubic * loss * 2 * (1 - BACK_OFF) / (1 + BACK_OFF))


@lru_cache(maxsize=4096)
def _mean_seconds(round_trip: float, loss: float, rate: float) -> float:
    """The long-run mean seconds a segment, from a stratified sample of the gaps between losses."""
    shares = [(rank + 0.5) / 400 for rank in range(400)]
    stream(0, "gaps").shuffle(shares)
    losses = list(accumulate((int(log1p(-share) / log1p(-loss)) for share in shares), initial=1))
    size = min(sqrt(3 * _growth(round_trip, loss) / loss), max(rate * round_trip, INITIAL_WINDOW))
    sending, waiting, _ = _sawtooth(round_trip, loss, rate, size, 0, losses[-1] + DUPLICATE_ACKS, losses)
    return (sending + waiting) / (losses[-1] + DUPLICATE_ACKS)
