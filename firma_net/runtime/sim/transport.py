"""The simulated transport: lasting connections that pause, break and are redialled, as TCP's would be.

Invariants:
- Frames flow only while both ends are online and no cut lies between them. Otherwise they stand still.
- No oracle: an end learns of trouble only after `failure_timeout` of silence while it is itself online.
  That breaks the connection, and what was under way is charged and lost.
- When the path is back, a handshake makes a new connection, and both ends are told.
"""

from collections import deque

from firma_net.actors.mailbox import Mailbox
from firma_net.network.clock import Clock, Timer
from firma_net.network.faults import Partition
from firma_net.network.model import Network
from firma_net.network.stream import Transfer
from firma_net.results.recorder import Recorder
from firma_net.wire.coder import Frame
from firma_net.wire.message import Message


class Wiring:
    """What all the connections of one run share."""

    def __init__(self, clock: Clock, network: Network, recorder: Recorder, failure_timeout: float) -> None:
        self.clock, self.network, self.recorder = clock, network, recorder
        self.failure_timeout = failure_timeout
        self.endpoints = [Endpoint(self, node) for node in range(len(recorder.names))]
        self.cuts: list[Partition] = []

    def set_cut(self, cut: Partition, active: bool) -> None:
        self.cuts = [*self.cuts, cut] if active else [other for other in self.cuts if other is not cut]
        for connection in self._connections():
            if cut.separates(*(lane.source.node for lane in connection.lanes)):
                connection.refresh()

    def cut_off(self) -> None:
        """The run is over: charge what was sent of the frames still under way."""
        for connection in self._connections():
            connection.abort()

    def _connections(self) -> list["Connection"]:
        return [
            lane.connection for end in self.endpoints for peer, lane in end.lanes.items() if peer > end.node
        ]


class Endpoint:
    """One node's `Transport`."""

    def __init__(self, wiring: Wiring, node: int) -> None:
        self.wiring, self.node, self.failure_timeout = wiring, node, wiring.failure_timeout
        self.lanes: dict[int, Lane] = {}
        self.online, self.finished = True, False

    def attach(self, post: Mailbox) -> None:
        self.post = post

    def dial(self, peer: int) -> None:
        if peer not in self.lanes:
            Connection(self, self.wiring.endpoints[peer])
        self.lanes[peer].watching = True
        if not self.lanes[peer].connection.flowing:
            self.lanes[peer].connection.refresh()

    def ready(self, peer: int) -> bool:
        lane = self.lanes[peer]
        if lane.connection.flowing:
            if lane.stream.ready:
                return True
            lane.stream.when_ready(lane.wake)
        return False

    def send(self, peer: int, frame: Frame, message: Message) -> None:
        lane, now = self.lanes[peer], self.wiring.clock.now
        lane.flights.append((lane.stream.send(len(frame), lane.arrive), frame, message, now))
        self.wiring.recorder.count_transfer(self.node, peer, 1, now)

    def say_goodbye(self) -> None:
        self.finished = True
        for lane in self.lanes.values():
            lane.pass_goodbye()

    def set_online(self, online: bool) -> None:
        self.online = online
        for lane in list(self.lanes.values()):
            lane.connection.refresh()


class Lane:
    """One direction of a connection, and its source's watch on the other end."""

    __slots__ = ("connection", "flights", "silence", "source", "stream", "target", "watching")

    def __init__(self, connection: "Connection", source: Endpoint, target: Endpoint) -> None:
        self.connection, self.source, self.target = connection, source, target
        self.stream = source.wiring.network.stream(source.node, target.node)
        self.flights: deque[tuple[Transfer, Frame, Message, float]] = deque()
        self.watching = False
        self.silence: Timer | None = None  # stays after it has run out, so that it runs out once
        source.lanes[target.node] = self

    def wake(self) -> None:
        if self.watching:
            self.source.post.on_ready(self.target.node)

    def arrive(self, _: Transfer) -> None:
        transfer, frame, message, sent_at = self.flights.popleft()
        source, target, wiring = self.source, self.target, self.source.wiring
        wiring.recorder.count_transfer(source.node, target.node, -1, wiring.clock.now)
        wiring.recorder.message_ended(
            message, source.node, target.node, sent_at, transfer.size, transfer.wire_bytes, True
        )
        if not target.finished:
            target.post.on_frame(source.node, frame)
        if source.finished:
            self.pass_goodbye()

    def set_moving(self, moving: bool) -> None:
        wiring = self.source.wiring
        for transfer, *_ in self.flights:
            (transfer.resume if moving else transfer.pause)()
            wiring.recorder.count_transfer(
                self.source.node, self.target.node, 1 if moving else -1, wiring.clock.now
            )

    def abort(self) -> None:
        for transfer, _, message, sent_at in self.flights:
            ends = self.source.node, self.target.node
            self.source.wiring.recorder.message_ended(
                message, *ends, sent_at, transfer.sent_bytes, transfer.wire_bytes, False
            )
        self.flights.clear()
        self.stream.reset()

    def watch(self, path_is_down: bool) -> None:
        wiring = self.source.wiring
        if path_is_down and self.watching and self.source.online:
            self.silence = self.silence or wiring.clock.call_later(wiring.failure_timeout, self._give_up)
        elif self.silence:
            self.silence.cancel()
            self.silence = None

    def _give_up(self, _: Timer) -> None:
        if not self.source.finished and not self.connection.closed:
            self.source.wiring.recorder.now = self.source.wiring.clock.now
            self.connection.abort()
            self.source.post.on_silence(self.target.node)

    def pass_goodbye(self) -> None:
        if self.source.finished and self.connection.flowing and not self.flights:
            self.source.wiring.clock.call_later(self.stream.round_trip / 2, self._deliver_goodbye)

    def _deliver_goodbye(self, _: Timer) -> None:
        if self.connection.flowing and not self.connection.closed and not self.target.finished:
            self.connection.closed = True
            self.target.post.on_goodbye(self.source.node)


class Connection:
    __slots__ = ("_broken", "_established", "_handshake", "closed", "flowing", "lanes")

    def __init__(self, one: Endpoint, other: Endpoint) -> None:
        self.lanes = Lane(self, one, other), Lane(self, other, one)
        self.flowing = self.closed = self._established = self._broken = False
        self._handshake: Timer | None = None

    def refresh(self) -> None:
        """Act on the state of the path, which may have changed."""
        one, other = (lane.source for lane in self.lanes)
        wiring = one.wiring
        up = (
            one.online
            and other.online
            and not any(cut.separates(one.node, other.node) for cut in wiring.cuts)
        )
        for lane in self.lanes:
            lane.watch(path_is_down=not up)
        if self._established:
            self._set_flowing(up)
        elif up and not self._handshake:
            self._handshake = wiring.clock.call_later(self.lanes[0].stream.round_trip, self._establish)
        elif self._handshake and not up:
            self._handshake.cancel()
            self._handshake = None

    def abort(self) -> None:
        self._set_flowing(False)
        self._established, self._broken = False, True
        for lane in self.lanes:
            lane.abort()

    def _establish(self, _: Timer) -> None:
        if self._broken:  # before anything flows, so that both ends have started afresh
            for lane in self.lanes:
                if not lane.source.finished:
                    lane.source.post.on_reconnect(lane.target.node)
        self._established, self._broken, self._handshake = True, False, None
        self._set_flowing(True)

    def _set_flowing(self, flowing: bool) -> None:
        if flowing == self.flowing:
            return
        self.flowing = flowing
        for lane in self.lanes:
            lane.set_moving(flowing)
        for lane in self.lanes if flowing else ():
            lane.wake()
            lane.pass_goodbye()
