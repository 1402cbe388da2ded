"""The messages from one node to another: in order, and each spread over the pair's parallel connections."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from firma_net.network.burst import Part
from firma_net.network.clock import Clock, Timer
from firma_net.network.route import Path
from firma_net.network.sender import Sender
from firma_net.network.tcp import HEADER, SEGMENT


@dataclass(slots=True, eq=False)
class Transfer:
    """One message in transit. `sent_bytes` and `wire_bytes` are exact only in a pause or after arrival."""

    size: int
    parts: list[Part]
    on_arrival: Callable[["Transfer"], None]
    timer: Timer | None = None  # of its arrival, once that is known

    @property
    def arrives(self) -> float:
        """Infinite until it is known."""
        latest = 0.0
        for part in self.parts:
            if part.missing:
                return inf
            latest = part.arrives if part.arrives > latest else latest
        return latest

    @property
    def sent_bytes(self) -> int:
        """Of the message itself, each counted once."""
        segments = sum(part.segments for part in self.parts)
        return round(self.size * (sum(min(part.sent, part.segments) for part in self.parts) / segments))

    @property
    def wire_bytes(self) -> int:
        """With headers, retransmissions, and an acknowledgement for every two segments that arrived."""
        total = 0
        for part in self.parts:
            total += round(part.sent * part.packet_bytes) + (part.segments - part.missing + 1) // 2 * HEADER
        return total


class Stream:
    __slots__ = (
        "_clock", "_jitter", "_last_arrival", "_latency", "_on_ready", "_paused_at", "_senders", "_transfers",
        "ready", "round_trip",
    )  # fmt: skip

    def __init__(
        self,
        clock: Clock,
        path: Path,
        back: Path,
        window_bytes: float,
        gaps: Sequence[Iterator[int]],
        jitter: Iterator[float] | None,
    ) -> None:
        """There is one connection for each of `gaps`."""
        self._clock, self._jitter, self._latency = clock, jitter, path.latency
        self._senders = [Sender(clock, path, back, window_bytes, own, self._on_progress) for own in gaps]
        self._transfers: list[Transfer] = []
        self._last_arrival = 0.0
        self._on_ready: Callable[[], None] | None = None
        self.ready = True  # all of the last transfer has been sent once
        self.round_trip = path.latency + back.latency

    def when_ready(self, callback: Callable[[], None]) -> None:
        """Have `callback` called once, when the stream becomes ready. It replaces one that still waits."""
        self._on_ready = callback

    def send(self, size: int, on_arrival: Callable[[Transfer], None]) -> Transfer:
        assert self.ready, "the stream is not ready"
        segments = -(-size // SEGMENT) or 1
        count, packet_bytes = min(len(self._senders), segments), size / segments + HEADER
        parts = [Part((segments + number) // count, packet_bytes) for number in range(count)]
        transfer = Transfer(size, parts, on_arrival)
        self._transfers.append(transfer)
        self.ready = False
        for sender, part in zip(self._senders, parts, strict=False):
            sender.send(part)
        return transfer

    def pause(self) -> None:
        """The path is down. Segments in flight are lost, and nothing arrives."""
        self._paused_at = self._clock.now
        for sender in self._senders:
            sender.interrupt()
        for transfer in self._transfers:
            if transfer.timer:
                transfer.timer.cancel()
                transfer.timer = None

    def resume(self) -> None:
        """The path is back. What is missing is sent with a new slow start."""
        pause = self._clock.now - self._paused_at
        for transfer in self._transfers:
            for part in transfer.parts:
                part.arrives += pause
        for transfer in list(self._transfers):
            for sender, part in zip(self._senders, transfer.parts, strict=False):
                if part.missing:
                    sender.send(part)
        self._on_progress()

    def reset(self) -> None:
        """Start new connections, and drop the transfers of the old ones."""
        self.pause()
        self._transfers.clear()
        self.ready, self._on_ready, self._last_arrival = True, None, 0.0

    def _on_progress(self) -> None:
        clock = self._clock
        for transfer in self._transfers:
            if transfer.timer:
                continue
            if (arrives := transfer.arrives) == inf:  # later messages wait for it
                break
            if self._jitter:
                arrives += max(next(self._jitter), -self._latency)
            self._last_arrival = max(arrives, self._last_arrival, clock.now)
            transfer.timer = clock.call_at(self._last_arrival, self._arrive)
        if not self.ready and all(part.left for part in self._transfers[-1].parts):
            self.ready = True
            if self._on_ready:
                clock.call_later(0, self._call_ready)  # not in the middle of a sender's step

    def _arrive(self, _: Timer) -> None:
        transfer = self._transfers.pop(0)
        transfer.on_arrival(transfer)

    def _call_ready(self, _: Timer) -> None:
        if self.ready and (callback := self._on_ready):
            self._on_ready = None
            callback()
