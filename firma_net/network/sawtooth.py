"""What congestion avoidance allows a steady stretch that has its links to itself.

The window is a sawtooth, summed in closed form from one sampled loss to the next. Sizes are in segments, and
rates in segments a second.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from math import log1p, sqrt

from firma_net.network.tcp import BACK_OFF, CUBIC_C, MAX_TIMEOUT, MIN_TIMEOUT, RENO_GROWTH
from firma_net.streams import stream

SAMPLED_LOSSES = 96  # in one stretch; the rest of it goes at the sawtooth's mean rate
# A window's standard deviation over its mean, with a back-off of 0.7: at a full queue, and at random losses.
SAWTOOTH_SPREAD, RANDOM_LOSS_SPREAD = 0.1, 0.3


@dataclass(frozen=True)
class Sawtooth:
    round_trip: float
    loss: float
    rate: float  # of the slowest link
    queue: float  # that link's
    limit: float  # of the window, by the socket buffers

    def run(self, window: float, segments: int, gaps: Iterator[int]) -> tuple[float, int, float]:
        """The seconds that `segments` take, the segments that are lost, and the final window."""
        if not self.loss:
            return segments / self._usable_rate, 0, self._ceiling
        sampled: list[int] = []
        left = segments
        for gap in islice(gaps, SAMPLED_LOSSES):
            if gap > left:
                seconds, window = self._sum(window, sampled, left)
                return seconds, len(sampled), window
            sampled.append(gap)
            left -= gap - 1
        seconds, window = self._sum(window, sampled, 0)
        lost = len(sampled) + round(left * self.loss / (1 - self.loss))
        return seconds + left * _mean_seconds(self), lost, window

    def two_way_idleness(self, senders: int) -> float:
        """The share of the time for which a first-in, first-out link idles, if data also flows the other way.

        ACK compression makes each side send its window in one go. The side with the smaller window then waits
        for the other, and both wait for the path. The link's other `senders` can fill the second wait.
        """
        full = self.rate * self.round_trip
        window, spread = (full + self.queue) * (1 + BACK_OFF) / 2, SAWTOOTH_SPREAD
        if self.loss and (lossy := senders * self._mean_window()) < full + self.queue:
            window, spread = min(window, lossy), RANDOM_LOSS_SPREAD
        # A window is above or below its mean by `spread`, so it is the smaller one a quarter of the time.
        unequal = spread / (1 + spread) / 2
        return 1 - (1 - unequal) * (1 - full / (2 * window + full) / senders)

    def _mean_window(self) -> float:
        return sqrt(3 * self._growth / self.loss)

    @cached_property
    def _ceiling(self) -> float:
        return min(self.rate * self.round_trip + self.queue, self.limit)

    @cached_property
    def _usable_rate(self) -> float:
        """A shallow queue runs empty after each back-off, and a deep one hides it."""
        if not self.round_trip:
            return self.rate
        full = self.rate * self.round_trip
        peak = full + self.queue
        if self.limit < peak:
            return min(self.rate, self.limit / self.round_trip)
        trough = BACK_OFF * peak
        return self.rate / (1 + max(full - trough, 0) ** 2 / (peak * peak - trough * trough))

    def _sum(self, window: float, gaps: Iterable[int], tail: int) -> tuple[float, float]:
        """Each gap ends with a lost segment, and `tail` segments follow the last."""
        rate, ceiling, growth = self._usable_rate, max(self._ceiling, 2.0), self._growth
        round_trip = self.round_trip + 2 / rate  # an acknowledgement waits for two whole segments
        full = rate * round_trip
        seconds = in_recovery = 0.0
        timeouts = 0
        window = min(window, ceiling)
        for gap in (*gaps, -tail):
            count = gap if gap > 0 else -gap
            # The window stands still for a flight after a back-off, and losses in that flight cost no more.
            flat = in_recovery if in_recovery < count else count
            grown = sqrt(window * window + 2 * growth * (count - flat))
            if window < full:
                top = grown if grown < full else full
                below_full = (top * top - window * window) / (2 * growth)
                # Only whole segments are sent, so a growing window carries half a segment less than its size.
                seconds += round_trip * (flat / window + 2 * below_full / (window + top - 1))
                seconds += (count - flat - below_full) / rate
            else:
                seconds += count / rate
            window, in_recovery = grown if grown < ceiling else ceiling, in_recovery - flat
            if gap <= 0:
                break
            if gap == 1 and window < 4:  # no later segment shows the loss
                seconds += min((round_trip + MIN_TIMEOUT) * 2**timeouts, MAX_TIMEOUT)
                timeouts = min(timeouts + 1, 10)
            else:
                timeouts = 0
            if not in_recovery:
                in_recovery = window
                window = window * BACK_OFF // 1 if window > 3 else 2.0
        return seconds, window

    @cached_property
    def _growth(self) -> float:
        """The window's growth in segments a round trip.

        It is Reno's, or on long paths with little loss, what gives CUBIC's mean window (RFC 9438, section 5).
        """
        scale = (CUBIC_C * (3 + BACK_OFF) / (4 * (1 - BACK_OFF))) ** 0.25
        cubic = scale * (self.round_trip / self.loss) ** 0.75
        return max(RENO_GROWTH, cubic * cubic * self.loss * 2 * (1 - BACK_OFF) / (1 + BACK_OFF))


@lru_cache(maxsize=4096)
def _mean_seconds(sawtooth: Sawtooth) -> float:
    """The long-run mean seconds for a segment, from a stratified sample of the gaps between losses."""
    shares = [(rank + 0.5) / 400 for rank in range(400)]
    stream(0, "gaps").shuffle(shares)
    gaps = [1 + int(log1p(-share) / log1p(-sawtooth.loss)) for share in shares]
    seconds, _ = sawtooth._sum(sawtooth._mean_window(), gaps, 0)
    return seconds / (sum(gaps) * (1 - sawtooth.loss))
