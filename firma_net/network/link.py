"""A link's queue, through which bursts of segments pass: first in, first out, or fq_codel."""

from math import inf, sqrt

from firma_net.network.bandwidth import BandwidthTrace
from firma_net.network.burst import Burst
from firma_net.network.clock import Clock
from firma_net.network.sharing import SharedLink
from firma_net.network.tcp import BACK_OFF, HEADER, PACKET

LEAST_QUEUE = 16 * PACKET
CODEL_TARGET = 0.005  # seconds of standing queue that CoDel allows
CODEL_INTERVAL = 0.1  # seconds for which it tolerates a longer one


class Link(SharedLink):
    """First in, first out. It drops what arrives while the queue is full."""

    __slots__ = ("_accepted", "_burst_rate", "_free_at", "depth", "senders")

    delays_acks = True

    def __init__(self, clock: Clock, bit_rate: float | BandwidthTrace, depth: float) -> None:
        """`depth` is the time that a full queue takes to drain."""
        super().__init__(clock, bit_rate)
        self.depth = max(depth, LEAST_QUEUE / self.rate)
        self.senders = 0  # the connections that have bursts to get through it
        self._accepted = 0.0
        self._burst_rate = self.rate
        # These times are the link's own: under a trace, its clock runs as fast as the trace offers bytes.
        self._free_at = 0.0

    def burst_bytes(self, now: float) -> float:
        waiting = self._free_at - (self._link_time(now) if self.trace else now)
        return self._accepted - waiting * self._burst_rate if waiting > 0 else self._accepted

    def enqueue(self, now: float, burst: Burst, connection: object) -> float:
        """Returns when the burst's first segment has crossed the link. It sets the span, and may drop."""
        trace, first, last, packet_bytes = self.trace, now, now + burst.span, burst.part.packet_bytes
        if trace:
            first, last = self._link_time(first), self._link_time(last)
        self._burst_rate = rate = self._rate_beside_flows() if self.flows else self.rate
        first, last = self._serve(first, last, burst, packet_bytes / rate, connection)
        self._accepted += burst.count * packet_bytes
        if trace:
            first, last = self._real_time(first, now), self._real_time(last, now)
        burst.span = last - first
        return self._behind_flows(first, now) if self.flows else first

    def enqueue_acks(self, now: float, count: int) -> float:
        """Returns when the first acknowledgement of `count` segments has crossed the link."""
        own_now = self._link_time(now) if self.trace else now
        leaves = now
        if self._free_at > own_now:
            start = self._free_at
            self._free_at += count * HEADER / 2 / self._burst_rate
            self._accepted += count * HEADER / 2
            leaves = self._real_time(start, now) if self.trace else start
        return self._behind_flows(leaves, now) if self.flows else leaves

    def _serve(
        self, first: float, last: float, burst: Burst, each: float, connection: object
    ) -> tuple[float, float]:
        """From the arrivals of the first and last segments to their departures. Each takes `each` seconds."""
        start, count = self._free_at if self._free_at > first else first, burst.count
        if start + count * each - last > self.depth:
            fits = max(int((self.depth + last - start) / each), 0)
            burst.count, burst.lost, count = fits, burst.lost + count - fits, fits
        self._free_at = free_at = start + count * each
        return start + each, free_at if free_at > last + each else last + each

    def _link_time(self, time: float) -> float:
        return self.trace.bytes_by(time) / self.rate if self.trace else time

    def _real_time(self, link_time: float, now: float) -> float:
        return max(self.trace.time_of(link_time * self.rate), now) if self.trace else link_time

    def _rate_beside_flows(self) -> float:
        """Bursts get the spare capacity, or else an equal share for each of their connections."""
        senders = self.senders or 1
        spare, equal = 1 - self.load / self.capacity, senders / (senders + len(self.flows))
        return self.rate * (spare if spare > equal else equal)

    def _behind_flows(self, leaves: float, now: float) -> float:
        """Flows that fill the link keep its queue between a back-off's worth of full, and full."""
        earliest = now + self.depth * BACK_OFF if self.load > 0.999 * self.capacity else now
        return leaves if leaves > earliest else earliest

    def release(self, connection: object) -> None:
        self.senders -= 1


class _CodelState:
    __slots__ = ("drops", "free_at", "next_drop")

    def __init__(self) -> None:
        self.free_at, self.next_drop, self.drops = 0.0, inf, 0


class FqCodelLink(Link):
    """Each connection has a queue of its own, which CoDel (RFC 8289) keeps short, and they take turns."""

    __slots__ = ("_queues",)

    delays_acks = False

    def __init__(self, clock: Clock, bit_rate: float | BandwidthTrace) -> None:
        super().__init__(clock, bit_rate, CODEL_TARGET)
        self.depth = CODEL_TARGET  # with no least number of packets
        self._queues: dict[object, _CodelState] = {}

    def _serve(
        self, first: float, last: float, burst: Burst, each: float, connection: object
    ) -> tuple[float, float]:
        queue = self._queues.get(connection) or self._queues.setdefault(connection, _CodelState())
        count, behind_all = burst.count, max(self._free_at, first)
        turn = each * (self.senders or 1)
        behind_own = max(queue.free_at, first)
        head = min(behind_all + each, behind_own + turn)
        tail = max(min(behind_all + count * each, behind_own + count * turn), last + each)
        # CoDel never drops the only packet that a link holds.
        target = max(CODEL_TARGET, 2 * each)
        droppable = count if self.senders > 1 or burst.part.unsent else count - 1
        first_wait, last_wait = head - first, tail - last
        if first_wait < target or last_wait < target:
            queue.next_drop, queue.drops = inf, 0
        if last_wait >= target and queue.next_drop == inf:
            below = (target - first_wait) / (last_wait - first_wait) if first_wait < target else 0.0
            queue.next_drop = head + below * (tail - head) + CODEL_INTERVAL
        holes: list[int] = []
        while queue.next_drop <= tail:
            place = (
                int((queue.next_drop - head) / (tail - head) * (count - 1)) if queue.next_drop > head else 0
            )
            place = max(place, holes[-1] + 1 if holes else 0)
            if place >= droppable:
                break
            holes.append(place)
            queue.drops += 1
            queue.next_drop = max(queue.next_drop, head) + CODEL_INTERVAL / sqrt(queue.drops)
        burst.holes = holes
        self._free_at = behind_all + (count - len(holes)) * each
        queue.free_at = tail = max(tail - len(holes) * each, head)
        return head, tail

    def release(self, connection: object) -> None:
        self.senders -= 1
        self._queues.pop(connection, None)
