"""What TCP's congestion window costs one direction of a connection. Sizes are in segments, rates in segments/s.

Slow start goes round by round. After a loss the window is a sawtooth, summed in closed form from one sampled
loss to the next. Which segments are lost depends on the random stream alone, never on rates or times.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import inf, log, log1p, sqrt

SEGMENT = 1448
HEADER = 54  # TCP with timestamps, IP and framing; also the size of an acknowledgement
FIRST_WINDOW = 10.0
MIN_TIMEOUT = 0.2
DUPLICATE_ACKS = 3  # with fewer segments behind a lost one, only a timeout finds it
BACK_OFF = 0.7  # CUBIC's β
RENO_GROWTH = 3 * (1 - BACK_OFF) / (1 + BACK_OFF)  # segments a round trip in CUBIC's Reno-friendly region
CUBIC_C = 0.4
QUEUE = 0.005  # seconds of standing queue that CoDel allows
SAMPLED_LOSSES = 96  # in one transfer; the rest of it goes at the sawtooth's mean rate


class Window:
    """Call `open` as a transfer starts, and `close` when the links have served it."""

    __slots__ = (
        "_after", "_gaps", "_loss", "_opening", "_room", "_round_ends", "_size", "_threshold", "_until_loss", "_wait",
        "least", "lost", "round_trip", "tail",
    )  # fmt: skip

    def __init__(self, round_trip: float, loss: float, gaps: Iterator[int]) -> None:
        """`gaps` gives the segments from each loss to the next."""
        self.round_trip, self._loss, self._gaps = round_trip, loss, gaps
        self._until_loss = next(gaps) if loss else inf
        self.reset()

    def reset(self) -> None:
        self._size = self._room = FIRST_WINDOW
        self._threshold = inf
        self._round_ends = -inf

    def open(self, now: float, idle: float, segments: int, rate: float) -> float:
        """Sample the transfer's losses, and return the share of `rate` that it can use after slow start."""
        round_trip = self.round_trip
        if idle > round_trip + MIN_TIMEOUT and self._size > FIRST_WINDOW:
            self._threshold = max(self._threshold, 0.75 * self._size)
            self._size = self._room = FIRST_WINDOW
        if now >= self._round_ends:
            used = self._size - self._room
            if 2 * used > self._size and self._size < self._threshold:
                self._size = min(2 * used, self._threshold)
            self._room, self._round_ends = self._size, now + round_trip
        self._wait = self._round_ends - now
        self._opening: float = segments
        self.lost, self.least, self.tail = 0, 0.0, 0.0
        if segments < self._until_loss and self._threshold == inf:
            self._until_loss -= segments
            return 1.0
        return self._open_lossy(segments, rate)

    def _open_lossy(self, segments: int, rate: float) -> float:
        losses, at = [], int(self._until_loss)
        while at <= segments and len(losses) < SAMPLED_LOSSES:
            losses.append(at)
            at += next(self._gaps)
        skipped = segments - losses[-1] if len(losses) == SAMPLED_LOSSES else 0
        self._until_loss = at - (segments - skipped)
        self.lost = len(losses) + round(skipped * self._loss / (1 - self._loss))

        # Every segment acknowledged in slow start lets two more go, until a loss is noticed.
        grown = min(losses[0] - 1 if losses else segments, max(self._threshold - self._size, 0))
        opening = min(self._room + 2 * grown, segments - skipped)
        stall = self._slow_start(opening, rate)[0]
        path = self.round_trip, self._loss, rate
        seconds, self.tail, size = _sawtooth(*path, self._size + grown, opening, segments - skipped, losses)
        if skipped:
            seconds, self.tail = seconds + skipped * _mean_seconds(*path), 0.0
        busy = seconds + (opening + self.lost) / rate
        self.least, self._opening = stall + busy, opening
        self._after = size if losses or opening < segments else None
        return (segments + self.lost) / rate / busy

    def duration(self, busy: float, segments: int) -> float:
        """Seconds until the last segment leaves, if the links take `busy` seconds over the transfer."""
        stall = self._slow_start(self._opening, (segments + self.lost) / busy)[0]
        return max(busy + stall, self.least) + self.tail

    def close(self, start: float, busy: float, segments: int) -> float:
        """The transfer's `duration`. The window moves on to where the transfer leaves it."""
        stall, rounds, self._size, self._room = self._slow_start(self._opening, (segments + self.lost) / busy)
        self._round_ends = start + self._wait + rounds * self.round_trip
        if not self.least:
            return busy + stall
        seconds = max(busy + stall, self.least) + self.tail
        if self._after:
            self._size = self._threshold = self._after
            self._room, self._round_ends = 0.0, start + seconds + self.round_trip
        return seconds

    def _slow_start(self, segments: float, rate: float) -> tuple[float, int, float, float]:
        """Seconds spent waiting for acknowledgements, the rounds added, the last window and the room in it."""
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


def _sawtooth(
    round_trip: float, loss: float, rate: float, size: float, sent: float, total: int, losses: Iterable[int]
) -> tuple[float, float, float]:
    """Seconds to go from `sent` segments to `total`, seconds more to mend a late loss, and the last window."""
    growth = _growth(round_trip, loss)
    full, timeout = rate * round_trip, round_trip + MIN_TIMEOUT
    ceiling = max(full + rate * QUEUE, FIRST_WINDOW)
    seconds = tail = 0.0
    mended, previous = 0.0, -1
    for at in (*losses, None):
        if at is None or at > mended:
            # A loss is noticed one window later.
            until = total if at is None else min(at + size, total)
            if until > sent:
                grown = sqrt(size * size + 2 * growth * (until - sent))
                if grown <= full:
                    seconds += (grown - size) / growth * round_trip
                else:
                    below = (full - size) / growth if size < full else 0.0
                    seconds += below * round_trip + (until - sent - below * (size + full) / 2) / rate
                size, sent = grown, until
            if size > ceiling:
                size = ceiling
            if at is None:
                break
            before, mended = size, sent
            size = max(size * BACK_OFF, 2.0)
        if total - at < DUPLICATE_ACKS:
            tail = timeout
        elif at == previous + 1 or before <= DUPLICATE_ACKS:  # twice running is as likely as a lost resend
            seconds += timeout
        elif mended == total:
            tail = max(0.0, round_trip - (total - at) * max(round_trip / before, 1 / rate))
        previous = at
    return seconds, tail, size


@lru_cache(maxsize=4096)
def _growth(round_trip: float, loss: float) -> float:
    """Segments a round trip: Reno's, or on long, clean paths what gives CUBIC's mean window (RFC 9438, 5)."""
    cubic = (CUBIC_C * (3 + BACK_OFF) / (4 * (1 - BACK_OFF))) ** 0.25 * (round_trip / loss) ** 0.75
    return max(RENO_GROWTH, cubic * cubic * loss * 2 * (1 - BACK_OFF) / (1 + BACK_OFF))


@lru_cache(maxsize=4096)
def _mean_seconds(round_trip: float, loss: float, rate: float) -> float:
    """A segment's time in the long run, over gaps that cover their distribution evenly."""
    losses, at = [], 0
    for draw in range(1, 378):
        at += 1 + int(log(1 - (draw * 0.6180339887498949) % 1) / log1p(-loss))
        losses.append(at)
    size = min(sqrt(3 * _growth(round_trip, loss) / loss), max(rate * round_trip, FIRST_WINDOW))
    return _sawtooth(round_trip, loss, rate, size, 0, at, losses)[0] / at
