"""Carries one connection's bursts through the queues of its path, and their acknowledgements back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from firma_net.network.burst import Burst, Part
from firma_net.network.clock import Clock
from firma_net.network.link import Link

SHALLOW_QUEUE = 0.025  # seconds; a shallower queue makes bursts no shorter


@dataclass(slots=True)
class Path:
    """One way between two nodes. The delay and the losses come after the first `near_links` links."""

    links: Sequence[Link]
    near_links: int
    latency: float
    loss: float


class Route:
    __slots__ = (
        "_clock", "_last_ack", "_longest", "_on_ack", "_on_delivery", "_until_loss", "back", "bursts", "busy",
        "depth", "gaps", "path",
    )  # fmt: skip

    def __init__(
        self,
        clock: Clock,
        path: Path,
        back: Path,
        gaps: Iterator[int],
        on_delivery: Callable[[Part, int, float], None],
        on_ack: Callable[[Burst], None],
    ) -> None:
        """`gaps` yields the transmissions from each random loss to the next.

        `on_delivery` is told in advance when segments will have arrived. `on_ack` gets their burst back.
        """
        self._clock, self.path, self.back, self.gaps = clock, path, back, gaps
        self._on_delivery, self._on_ack = on_delivery, on_ack
        self._until_loss = next(gaps) - 1 if path.loss else inf  # the segments that pass before the next
        self.depth = max(min(link.depth for link in path.links), SHALLOW_QUEUE)
        self.bursts: set[Burst] = set()  # under way, there or back
        self.busy = False  # whether the links count it among their senders
        self._last_ack: Burst | None = None

    @property
    def is_two_way(self) -> bool:
        """Whether data now flows on the links that its acknowledgements take."""
        return any(link.senders or link.flows for link in self.back.links)

    def send(self, now: float, part: Part, count: int, span: float, longest: float) -> None:
        """On its way, the burst is cut into pieces of `longest` seconds, or as long as a queue is deep."""
        if not self.busy:
            self.busy = True
            for link in self.path.links:
                link.senders += 1
        self._longest = longest if longest < self.depth else self.depth
        burst = Burst()
        burst.part, burst.count, burst.lost, burst.hop, burst.sent_at = part, count, 0, 0, now
        burst.span = span if count > 1 else 0.0
        self.bursts.add(burst)
        self._cross_link(burst)

    def clear(self) -> None:
        """Drops whatever is under way, and leaves the links."""
        for burst in self.bursts:
            burst.cancel()
        self.bursts.clear()
        self._last_ack = None
        if self.busy:
            self.busy = False
            for link in self.path.links:
                link.release(self)

    def _cross_link(self, burst: Burst) -> None:
        time, path = self._clock.now, self.path
        if burst.count:
            time = path.links[burst.hop].enqueue(time, burst, self)
        burst.hop += 1
        if burst.hop == path.near_links:
            time += path.latency
            while self._until_loss < burst.count:
                burst.holes = sorted({*burst.holes, int(self._until_loss)})
                self._until_loss += next(self.gaps)
            self._until_loss -= burst.count
        if burst.holes:
            time = self._split_at_holes(burst, time)
        if burst.span > self._longest:
            for pieces in range(min(int(burst.span / self._longest) + 1, burst.count // 2), 1, -1):
                time = self._split_off(burst, burst.count // pieces, 0, time)
        self._forward(burst, time)

    def _split_at_holes(self, burst: Burst, time: float) -> float:
        done = 0
        for place in burst.holes:
            burst.count -= 1
            if place - done == burst.count:
                burst.lost += 1
            else:
                time = self._split_off(burst, place - done, 1, time)
            done = place + 1
        burst.holes = ()
        return time

    def _split_off(self, burst: Burst, count: int, lost: int, time: float) -> float:
        """Forwards the first `count` segments, and the `lost` after them. Returns the time of the rest."""
        gap = burst.span / (burst.count - 1) if burst.count > 1 else 0.0
        front = Burst()
        front.part, front.hop, front.sent_at = burst.part, burst.hop, burst.sent_at
        front.count, front.lost, front.span = count, lost, gap * (count - 1) if count else 0.0
        burst.count -= count
        burst.span = gap * (burst.count - 1)
        self.bursts.add(front)
        self._forward(front, time)
        return time + gap * count

    def _forward(self, burst: Burst, time: float) -> None:
        if burst.hop < len(self.path.links):
            self._clock.call_at(time, self._cross_link, burst)
            return
        ends, last = time + burst.span, self._last_ack
        if burst.count:
            self._on_delivery(burst.part, burst.count, ends)
        if last and not burst.lost and last.due <= time and ends - last.due <= self._longest:
            # Bursts that come close together are acknowledged as one, or they would only ever get smaller.
            last.count += burst.count
            if ends - last.due > last.span:
                last.span = ends - last.due
            self.bursts.remove(burst)
            return
        self._last_ack = None if burst.lost else burst
        burst.due, burst.hop = time, 0
        self._return(burst, time)

    def _return(self, burst: Burst, time: float = -inf) -> None:
        """Acknowledgements wait behind the data that goes the other way."""
        now, back = self._clock.now, self.back
        if time < now:
            time = now
        hop = burst.hop
        for link in back.links[hop:] if hop else back.links:
            if (link.senders or link.flows) and link.delays_acks:
                if time - now > self.depth / 4:  # too far ahead for the queue's length to be known
                    burst.hop = hop
                    self._clock.call_at(time, self._return, burst)
                    return
                time += link.enqueue_acks(now, burst.count) - now
            hop += 1
            if hop == back.near_links:
                time += back.latency
        self._clock.call_at(time, self._acknowledge, burst)

    def _acknowledge(self, burst: Burst) -> None:
        self.bursts.remove(burst)
        if burst is self._last_ack:
            self._last_ack = None
        self._on_ack(burst)
