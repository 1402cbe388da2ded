"""TCP's constants and its congestion window, as Linux has them: slow start with HyStart, and then CUBIC.

Sizes are in segments. The window takes acknowledgements a burst at a time.
"""

from math import cbrt, inf

SEGMENT = 1448
HEADER = 66  # TCP with timestamps, IP and Ethernet; also the size of an acknowledgement
PACKET = SEGMENT + HEADER
INITIAL_WINDOW = 10.0
MIN_TIMEOUT, MAX_TIMEOUT = 0.2, 120.0
PROBE_SLACK = 0.002  # seconds that a tail loss probe waits beyond two round trips
BACK_OFF = 0.7  # CUBIC's β
CUBIC_C = 0.4
RENO_GROWTH = 3 * (1 - BACK_OFF) / (1 + BACK_OFF)  # segments a round trip in CUBIC's Reno-friendly region
FIRST_GROWTH = 0.05  # of the window, each round trip: the least before the first loss
MOST_GROWTH = 0.5
HYSTART_WINDOW = 16  # HyStart leaves smaller windows alone
HYSTART_SEGMENTS = 16  # it judges a round trip by eight acknowledgements
HYSTART_DELAYS = 0.004, 0.016  # the bounds of the rise in delay that ends slow start
HYSTART_ACK_GAP = 0.002  # acknowledgements that are no further apart form a train


class CongestionWindow:
    __slots__ = (
        "_acked_in_round", "_curve_began", "_hystart_ended", "_least_in_round", "_least_round_trip", "_peak",
        "_plateau", "_plateau_after", "_reno_size", "_round_began", "_train_end", "size", "threshold",
    )  # fmt: skip

    def __init__(self) -> None:
        self.size, self.threshold = INITIAL_WINDOW, inf  # cwnd, and ssthresh, at which slow start ends
        self._peak = 0.0  # W_max: the size at the last loss
        self._curve_began: float | None = None
        self._least_round_trip, self._round_began = inf, -inf
        self._hystart_ended = False  # it sets the threshold once, and again only after a timeout

    def slow_start(self, now: float, count: int, sent_at: float, span: float, limit: float) -> None:
        """`count` acknowledgements arrive over `span` seconds."""
        if not self._hystart_ended:
            self._hystart(now, count, sent_at, span)
        self.size = max(self.size, min(self.size + count, self.threshold, limit))

    def _hystart(self, now: float, count: int, sent_at: float, span: float) -> None:
        """Ends slow start when a long train of acknowledgements or a rise in delay shows a full path."""
        round_trip = now - sent_at
        if round_trip < self._least_round_trip:
            self._least_round_trip = round_trip
        if sent_at >= self._round_began:
            self._round_began = self._train_end = now
            self._least_in_round, self._acked_in_round = round_trip, 0
        elif round_trip < self._least_in_round:
            self._least_in_round = round_trip
        before, least = self._acked_in_round, self._least_round_trip
        self._acked_in_round += count
        growth: float = count
        gap = 2 * span / (count - 1) if count > 1 else 0.0
        if gap <= HYSTART_ACK_GAP and now - self._train_end <= HYSTART_ACK_GAP:
            self._train_end = now + span
            if (excess := now + span - self._round_began - least / 2) > 0:
                growth = count * (1 - excess / span) if excess < span else 0.0
        if self._acked_in_round > HYSTART_SEGMENTS:
            low, high = HYSTART_DELAYS
            if self._least_in_round > least + min(max(least / 8, low), high):
                growth = min(growth, max(HYSTART_SEGMENTS - before, 0))
        if growth < count and self.size + count > HYSTART_WINDOW:
            self.threshold = min(max(self.size + growth, HYSTART_WINDOW), self.threshold)
            self._hystart_ended = True

    def avoid_congestion(self, now: float, count: int, round_trip: float) -> None:
        """CUBIC (RFC 9438) aims at its curve's value a round trip from now, or at Reno's if that is more."""
        size = self.size
        if self._curve_began is None:
            self._curve_began, self._reno_size = now, size
            self._plateau = self._peak if self._peak > size else size
            self._plateau_after = cbrt((self._plateau - size) / CUBIC_C)
        self._reno_size += RENO_GROWTH * count / size
        time = now - self._curve_began + round_trip - self._plateau_after
        target = self._plateau + CUBIC_C * time * time * time
        growth = (target if target > self._reno_size else self._reno_size) / size - 1
        if growth < FIRST_GROWTH and not self._peak:
            growth = FIRST_GROWTH
        if growth > 0:
            self.size += count * (growth if growth < MOST_GROWTH else MOST_GROWTH)

    def back_off(self) -> None:
        size = self.size // 1
        self._peak = size * (1 + BACK_OFF) / 2 if size < self._peak else size  # fast convergence
        self.resume_at(max(size * BACK_OFF // 1, 2.0))

    def resume_at(self, size: float) -> None:
        self.size = self.threshold = size
        self._curve_began = None

    def time_out(self) -> None:
        self.size, self._peak, self._curve_began = 1.0, 0.0, None
        self._hystart_ended = False

    def restart(self, idle: float, timeout: float) -> None:
        """After an idle spell. The window is halved for each timeout in it (RFC 2861)."""
        if self._curve_began is not None:
            self._curve_began += idle
        if idle > timeout:
            self.threshold = max(self.threshold, 0.75 * self.size)
            self.size = max(self.size * 0.5 ** (idle // timeout), min(self.size, INITIAL_WINDOW))
