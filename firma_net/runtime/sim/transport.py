"""The simulated transport: lasting connections that pause, break and are redialled, as TCP's would be.

Invariants:
- Frames flow only while both ends are online and no cut lies between them. Otherwise they stand still.
- No oracle: an end learns of trouble only after `failure_timeout` of silence while it is itself online.
  That breaks the connection, and what was under way is charged and lost.
- When the path is back, a handshake makes a new connection, and both ends are told.
"""

from collections.abc import Iterable

from firma_net.actors.mailbox import Mailbox
from firma_net.errors import RunError
from firma_net.network.clock import Clock, Timer
from firma_net.network.faults import Partition
from firma_net.network.model import Network
from firma_net.network.stream import Transfer
from firma_net.results.events import MessageEnded, MessageSent, PeerSilent, TransfersPaused
from firma_net.results.recorder import Recorder
from firma_net.wire.coder import Frame
from firma_net.wire.frame import FrameError
from firma_net.wire.message import DIRECT, Message


class SimNetwork:
    """What all the connections of one run share."""

    def __init__(self, clock: Clock, model: Network, recorder: Recorder, failure_timeout: float) -> None:
        self.clock, self.model, self.recorder, self.emit = clock, model, recorder, recorder.record
        self.failure_timeout = failure_timeout
        self.transports = [SimTransport(self, node) for node in range(len(recorder.names))]
        self.cuts: list[Partition] = []

    def set_cut(self, cut: Partition, active: bool) -> None:
        self.cuts = [*self.cuts, cut] if active else [other for other in self.cuts if other is not cut]
        for connection in self._connections():
            if cut.separates(*(half.source.node for half in connection.halves)):
                connection.refresh()

    def abort(self) -> None:
        """The run is over: charge what was sent of the frames still under way."""
        for connection in self._connections():
            connection.abort()

    def downloads(self, senders: Iterable[int]) -> list["HalfConnection"]:
        """Where a direct message from one of `senders` is moving to a client of a star."""
        halves = (half for sender in senders for half in self.transports[sender].halves.values())
        return [
            half for half in halves if half.moves_direct_message and half.target is not self.transports[-1]
        ]

    def _connections(self) -> list["SimConnection"]:
        return [
            half.connection for end in self.transports for peer, half in end.halves.items() if peer > end.node
        ]


class SimTransport:
    """One node's `Transport`."""

    def __init__(self, network: SimNetwork, node: int) -> None:
        self.network, self.node, self.failure_timeout = network, node, network.failure_timeout
        self.halves: dict[int, HalfConnection] = {}
        self.online, self.finished = True, False

    def attach(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox

    def dial(self, peer: int) -> None:
        if peer not in self.halves:
            SimConnection(self, self.network.transports[peer])
        self.halves[peer].watching = True
        if not self.halves[peer].connection.flowing:
            self.halves[peer].connection.refresh()

    def ready(self, peer: int) -> bool:
        half = self.halves[peer]
        if half.connection.flowing:
            if half.stream.ready:
                return True
            half.stream.when_ready(half.wake)
        return False

    def send(self, peer: int, frame: Frame, message: Message) -> None:
        half, network, size = self.halves[peer], self.network, len(frame)
        half.in_flight.append((half.stream.send(size, half.arrive), frame, message))
        network.recorder.message_sent(
            MessageSent(network.clock.now, self.node, peer, message.round, message.step, message.kind, size)
        )

    def say_goodbye(self) -> None:
        self.finished = True
        for half in self.halves.values():
            half.pass_goodbye()

    def set_online(self, online: bool, outage_seconds: float) -> None:
        self.online = online
        for half in list(self.halves.values()):
            half.connection.refresh()


class HalfConnection:
    """One direction of a connection, and its source's watch on the other end."""

    __slots__ = ("connection", "in_flight", "network", "silence", "source", "stream", "target", "watching")

    def __init__(self, connection: "SimConnection", source: SimTransport, target: SimTransport) -> None:
        self.connection, self.source, self.target, self.network = connection, source, target, source.network
        self.stream = self.network.model.stream(source.node, target.node)
        self.in_flight: list[tuple[Transfer, Frame, Message]] = []  # only a few, and a deque takes 600 bytes
        self.watching = False
        self.silence: Timer | None = None  # stays after it has run out, so that it runs out once
        source.halves[target.node] = self

    @property
    def moves_direct_message(self) -> bool:
        return self.connection.flowing and any(message.kind == DIRECT for _, _, message in self.in_flight)

    def wake(self) -> None:
        if self.watching:
            self.source.mailbox.on_ready(self.target.node)

    def arrive(self, _: Transfer) -> None:
        transfer, frame, _message = self.in_flight.pop(0)
        source, target, network = self.source, self.target, self.network
        network.recorder.message_ended(
            MessageEnded(
                network.clock.now, source.node, target.node, transfer.size, transfer.wire_bytes, True
            )
        )
        if not target.finished:
            try:
                queue, message = target.mailbox.read(source.node, frame)
            except FrameError as error:  # no simulated peer is hostile, so this is the protocol's mistake
                label, name = network.recorder.info.label, network.recorder.names[source.node]
                raise RunError(f"{label}: node {name} sent a frame that was refused: {error}") from None
            target.mailbox.deliver(queue, message)
        if source.finished:
            self.pass_goodbye()

    def set_moving(self, moving: bool) -> None:
        if self.in_flight:
            (self.stream.resume if moving else self.stream.pause)()
            self.network.emit(
                TransfersPaused(self.network.clock.now, self.source.node, self.target.node, not moving)
            )

    def abort(self) -> None:
        source, target, now = self.source.node, self.target.node, self.network.recorder.now
        for transfer, _, _ in self.in_flight:
            self.network.emit(
                MessageEnded(now, source, target, transfer.sent_bytes, transfer.wire_bytes, False)
            )
        self.source.mailbox.on_undelivered(target, (message for _, _, message in self.in_flight))
        self.in_flight.clear()
        self.stream.reset()

    def watch(self, path_is_down: bool) -> None:
        if path_is_down and self.watching and self.source.online:
            self.silence = self.silence or self.network.clock.call_later(
                self.network.failure_timeout, self._give_up
            )
        elif self.silence:
            self.silence.cancel()
            self.silence = None

    def _give_up(self, _: Timer) -> None:
        if not self.source.finished and not self.connection.closed:
            self.network.emit(PeerSilent(self.network.clock.now, self.source.node, self.target.node, True))
            self.connection.abort()
            self.source.mailbox.on_silence(self.target.node)

    def pass_goodbye(self) -> None:
        if self.source.finished and self.connection.flowing and not self.in_flight:
            self.network.clock.call_later(self.stream.round_trip / 2, self._deliver_goodbye)

    def _deliver_goodbye(self, _: Timer) -> None:
        if self.connection.flowing and not self.connection.closed and not self.target.finished:
            self.connection.closed = True
            self.target.mailbox.on_goodbye(self.source.node)


class SimConnection:
    __slots__ = ("_broken", "_established", "_handshake", "closed", "flowing", "halves")

    def __init__(self, one: SimTransport, other: SimTransport) -> None:
        self.halves = HalfConnection(self, one, other), HalfConnection(self, other, one)
        self.flowing = self.closed = self._established = self._broken = False
        self._handshake: Timer | None = None

    def refresh(self) -> None:
        """Act on the state of the path, which may have changed."""
        one, other = (half.source for half in self.halves)
        network = one.network
        up = (
            one.online
            and other.online
            and not any(cut.separates(one.node, other.node) for cut in network.cuts)
        )
        for half in self.halves:
            half.watch(path_is_down=not up)
        if self._established:
            self._set_flowing(up)
        elif up and not self._handshake:
            self._handshake = network.clock.call_later(self.halves[0].stream.round_trip, self._establish)
        elif self._handshake and not up:
            self._handshake.cancel()
            self._handshake = None

    def abort(self) -> None:
        self._set_flowing(False)
        self._established, self._broken = False, True
        for half in self.halves:
            half.abort()

    def _establish(self, _: Timer) -> None:
        if self._broken:  # before anything flows, so that both ends have started afresh
            for half in self.halves:
                if not half.source.finished:
                    half.source.mailbox.on_reconnect(half.target.node)
        self._established, self._broken, self._handshake = True, False, None
        self._set_flowing(True)

    def _set_flowing(self, flowing: bool) -> None:
        if flowing == self.flowing:
            return
        self.flowing = flowing
        for half in self.halves:
            half.set_moving(flowing)
        for half in self.halves if flowing else ():
            half.wake()
            half.pass_goodbye()
