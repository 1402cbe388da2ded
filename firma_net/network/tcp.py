"""What TCP's congestion window costs a stream. Sizes are in segments, rates in segments a second.

Slow start goes round by round. After a loss the window is a sawtooth, summed in closed form from one sampled
loss to the next. Which segments are lost depends on the random stream alone, never on rates or times.
Drops by a full queue are not sampled: a transfer pays their expected cost.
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
DUPLICATE_ACKS = 3  # with fewer segments behind a lost one, only a timeout finds it
BACK_OFF = 0.7  # CUBIC's β
RENO_GROWTH = 3 * (1 - BACK_OFF) / (1 + BACK_OFF)  # segments a round trip in CUBIC's Reno-friendly region
CUBIC_C = 0.4
CODEL_TARGET = 0.005  # seconds of standing queue that CoDel allows
CODEL_INTERVAL = 0.1  # seconds for which it bears a longer one
DROP_GAP = CODEL_INTERVAL / 2  # between its drops after that: PATIENCE / √count, taken at the fourth
SAMPLED_LOSSES = 96  # in one transfer; the rest of it goes at the sawtooth's mean rate


class CongestionWindow:
    """Call `open` as a transfer starts, and `close` when the links have served it."""

    __slots__ = (
        "_gaps", "_link_seconds", "_loss", "_loss_seconds", "_min_seconds", "_room", "_round_ends", "_size",
        "_size_after_loss", "_slow_start_segments", "_threshold", "_until_loss", "_wait", "_waiting", "late",
        "lost", "round_trip",
    )  # fmt: skip

    def __init__(self, round_trip: float, loss: float, gaps: Iterator[int]) -> None:
        """`gaps` gives the sendings from each loss to the next."""
        self.round_trip, self._loss, self._gaps = round_trip, loss, gaps
        self._until_loss = next(gaps) if loss else inf
        self.reset()

    def reset(self) -> None:
        self._size = self._room = INITIAL_WINDOW  # room: what may still be sent before the round ends
        self._threshold = inf  # the size at which slow start ends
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
        self._slow_start_segments: float = segments  # those sent in slow start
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
            at += next(gaps) - 1  # the first sending of a gap is the lost segment's own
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
        """The transfer's `duration`. The window moves on to where the transfer leaves it.

        `late` is then the seconds by which resends delay its arrival, but not the next transfer's start.
        """
        seconds, self.late, rounds, self._size, self._room = self._finish(busy, segments)
        if self._size_after_loss:
            self._size, self._threshold = (
                self._size_after_loss,
                0.75 * self._size_after_loss,
            )  # as RFC 2861 keeps it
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
        """Seconds of waiting for acknowledgements, the rounds added, the last window and its room."""
        round_trip, size, allowed, at = self.round_trip, self._size, self._room, self._wait
        stall, rounds = 0.0, 0
        while allowed < segments:
            if at - allowed / rate > stall:
                stall = at - allowed / rate
            size += size
            rounds += 1
            if size >= rate * round_trip:  # the path is full, and the window no longer holds anything back
                return stall, rounds, size, size
            allowed += size
            at += round_trip
        return stall, rounds, size, allowed - segments


def _queue_drops(round_trip: float, rate: float, segments: int, size: float) -> tuple[float, float]:
    """The mean cost of CoDel's drops: seconds for which the link runs dry, and seconds of late resends."""
    full, tolerated = rate * round_trip, rate * (CODEL_TARGET + CODEL_INTERVAL)
    # A queue stands once a window fills the path, or outlasts CoDel's patience by itself.
    unqueued = 2 * (full if full < tolerated else tolerated) - size
    exposed = (
        segments - 1 - tolerated - (unqueued if unqueued > 0 else 0.0)
    )  # a lone segment is never dropped
    if exposed <= 0 or not round_trip:
        return 0.0, 0.0

    # The last drop is resent a round trip later, or after a timeout if too few segments follow it.
    late = round_trip - DROP_GAP / 2 if round_trip > DROP_GAP else round_trip * round_trip / (2 * DROP_GAP)
    timeouts = (DUPLICATE_ACKS - 1) / (rate * DROP_GAP)
    late += (round_trip + MIN_TIMEOUT) * (timeouts if timeouts < 1 else 1.0)
    if exposed < rate * CODEL_INTERVAL:  # phased in, so that times have no steps
        late *= exposed / (rate * CODEL_INTERVAL)

    # Once slow start has heard of a drop, the window is a sawtooth whose troughs may not fill the path.
    in_sawtooth = segments - 2 * (2 * full + rate * CODEL_INTERVAL)
    peak = full + rate * CODEL_TARGET + RENO_GROWTH * (1 + CODEL_INTERVAL / round_trip)
    trough = BACK_OFF * peak
    if in_sawtooth <= 0 or trough >= full:
        return 0.0, late
    return in_sawtooth / rate * (full - trough) * (full - trough) / (peak * peak - trough * trough), late


def _sawtooth(
    round_trip: float, loss: float, rate: float, size: float, sent: float, total: int, losses: list[int]
) -> tuple[float, float, float]:
    """From `sent` segments to `total`: seconds of sending and of waiting to resend, and the last window."""
    growth = _growth(round_trip, loss)
    round_trip += 2 / rate  # an acknowledgement waits for two whole segments
    full, timeout = rate * round_trip, round_trip + MIN_TIMEOUT
    ceiling = full if full > INITIAL_WINDOW else INITIAL_WINDOW
    seconds = waiting = tail = noticed = 0.0
    previous, next_timeout, before = 0.0, timeout, size
    for at in (*losses, inf):
        if at > noticed:  # else one back-off answers both losses
            until = at + size if at + size < total else total  # a loss is noticed one window later
            if noticed:  # the window stands still for the round trip of recovery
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
    """Segments a round trip: Reno's, or on long, clean paths what gives CUBIC's mean window (RFC 9438, 5)."""
    cubic = (CUBIC_C * (3 + BACK_OFF) / (4 * (1 - BACK_OFF))) ** 0.25 * (round_trip / loss) ** 0.75
    return max(RENO_GROWTH, cubic * cubic * loss * 2 * (1 - BACK_OFF) / (1 + BACK_OFF))


@lru_cache(maxsize=4096)
def _mean_seconds(round_trip: float, loss: float, rate: float) -> float:
    """A segment's time in the long run, over gaps that cover their distribution evenly."""
    shares = [(rank + 0.5) / 400 for rank in range(400)]
    stream(0, "gaps").shuffle(shares)
    losses = list(accumulate((int(log1p(-share) / log1p(-loss)) for share in shares), initial=1))
    size = min(sqrt(3 * _growth(round_trip, loss) / loss), max(rate * round_trip, INITIAL_WINDOW))
    sending, waiting, _ = _sawtooth(round_trip, loss, rate, size, 0, losses[-1] + DUPLICATE_ACKS, losses)
    return (sending + waiting) / (losses[-1] + DUPLICATE_ACKS)
