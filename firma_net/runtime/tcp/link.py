"""A node's link to one peer: the connections that come and go, and the watch on the peer's silence.

Invariants:
- Any byte from the peer ends its silence, which counts only while this node is online and gets to run.
- A bad frame breaks the connection, so that both codecs start afresh. After a few with no progress between
  them, the peer counts as gone and is banned for a while.
- A message is charged when its acknowledgement comes, or when its connection breaks.
"""

import asyncio
import time
from collections import deque

import numpy as np

from firma_net.actors.mailbox import NEVER
from firma_net.results import events
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.endpoint import Endpoint
from firma_net.runtime.tcp.manager import redial_pauses
from firma_net.wire.frame import FrameError
from firma_net.wire.message import UPDATE, WEIGHTS, Message

WINDOW = 2  # messages that may be unacknowledged at once
MAX_BAD_FRAMES = 3
BANNED_TIMEOUTS = 4
BACKLOG_FRAMES = 6  # a peer that lets more pile up is not reading


def check_finite(message: Message) -> None:
    """A real peer may be faulty or hostile, and must not make this node's weights diverge."""
    for name in message.fields.keys() & (WEIGHTS, UPDATE):
        if not np.isfinite(message[name]).all():
            raise FrameError(f"'{name}' is not finite")


class PeerLink:
    def __init__(self, endpoint: Endpoint, peer: int) -> None:
        self._endpoint, self._peer = endpoint, peer
        self.connection: Connection | None = None
        self.silent_seconds = 0.0
        self.given_up = self.departed = False
        self._missing = False  # its connection ended, or nothing answers at its address
        self._stale = False  # the mailbox must start afresh with the next connection
        self._bad_frames, self._newest = 0, NEVER
        self._unacknowledged: deque[tuple[int, Message]] = deque()  # with their frames' sizes
        self._charged = [0, 0]  # of this connection's wire bytes, out and in
        self._listener: asyncio.Task[None] | None = None
        endpoint.spawn(self._keep_dialling())

    @property
    def ready(self) -> bool:
        return bool(self.connection and len(self._unacknowledged) < WINDOW and self._usable)

    @property
    def settled(self) -> bool:
        """Whether a node that has finished owes this peer nothing more."""
        return not self.connection and (self.departed or self.given_up)

    @property
    def _usable(self) -> bool:
        return not self.departed and self._endpoint.reaches(self._peer)

    def send(self, frame: bytes, message: Message) -> None:
        assert self.connection
        endpoint = self._endpoint
        self._unacknowledged.append((len(frame), message))
        endpoint.emit(
            events.MessageSent(
                endpoint.now(),
                endpoint.node,
                self._peer,
                message.round,
                message.step,
                message.kind,
                len(frame),
            )
        )
        self.connection.write(Tag.MESSAGE, frame)

    # Silence.

    def hear(self) -> None:
        if self._usable:  # the next keep-alive adds one interval, however soon it comes
            self.silent_seconds = -self._endpoint.keep_alive_seconds

    def keep_alive(self, seconds: float) -> None:
        """`seconds` have passed since the last call."""
        endpoint = self._endpoint
        if self.connection and self._usable:
            self.connection.write(Tag.KEEP_ALIVE)
            if self.connection.backlog > BACKLOG_FRAMES * endpoint.frame_limit:
                self._refuse("it does not read what it is sent")
        self.silent_seconds += seconds
        if self.silent_seconds >= (endpoint.failure_timeout if self._missing else endpoint.quiet_timeout):
            self._give_up()

    def restart_watch(self) -> None:
        """This node is back online, so what it knew is stale."""
        self.silent_seconds = 0.0
        self._set_given_up(False)

    def depart(self) -> None:
        if not self.departed:
            self.departed = self._stale = True
            self._set_given_up(False)
            if not self._endpoint.finished:
                self._endpoint.mailbox.on_goodbye(self._peer)

    def _give_up(self) -> None:
        self.hang_up()
        if not self.given_up and not self.departed:
            self._stale = True
            self._set_given_up(True)
            if not self._endpoint.finished:
                self._endpoint.mailbox.on_silence(self._peer)

    def _set_given_up(self, given_up: bool) -> None:
        if given_up != self.given_up:
            self.given_up, endpoint = given_up, self._endpoint
            endpoint.emit(events.PeerSilent(endpoint.now(), endpoint.node, self._peer, given_up))

    # Connections.

    async def _keep_dialling(self) -> None:
        pauses = redial_pauses()
        while True:
            if self._listener:
                await asyncio.wait([self._listener])
                pauses = redial_pauses()
            elif self._usable and not await self._endpoint.manager.call(self._peer):
                self._missing = not self.connection
            await asyncio.sleep(next(pauses))

    def adopt(self, connection: Connection) -> None:
        self.hang_up()
        endpoint, stale = self._endpoint, self._stale
        self.connection, connection.on_bytes = connection, self.hear
        self._charged = list(connection.wire_bytes())
        self._listener = endpoint.spawn(self._listen(connection))
        self._missing = self._stale = self.departed = False
        self._set_given_up(False)
        self.hear()
        if endpoint.newest_model:
            connection.write(Tag.MODEL, endpoint.newest_model)
        if endpoint.finished:
            connection.write(Tag.GOODBYE)
            return
        if stale:
            endpoint.mailbox.on_reconnect(self._peer)
        endpoint.mailbox.on_ready(self._peer)

    def hang_up(self) -> None:
        if not self.connection:
            return
        self._endpoint.mailbox.on_undelivered(self._peer, (message for _, message in self._unacknowledged))
        while self._unacknowledged:
            self._charge_oldest(self.connection, delivered=False)
        self.connection.close()
        if self._listener and self._listener is not asyncio.current_task():
            self._listener.cancel()
        self.connection = self._listener = None
        self._missing = self._stale = True
        self._endpoint.changed.set()

    def _charge_oldest(self, connection: Connection, *, delivered: bool) -> None:
        """The kernel counts by connection, so messages that were under way together share by size."""
        endpoint, total = self._endpoint, sum(size for size, _ in self._unacknowledged)
        size, _ = self._unacknowledged.popleft()
        wire = round((connection.wire_bytes()[0] - self._charged[0]) * size / total)
        wire = max(wire, size if delivered else 0)
        self._charged[0] += wire
        endpoint.emit(
            events.MessageEnded(endpoint.now(), endpoint.node, self._peer, min(size, wire), wire, delivered)
        )

    # Reading.

    async def _listen(self, connection: Connection) -> None:
        try:
            while connection is self.connection:
                tag, length = await connection.read_header(self._endpoint.frame_limit)
                await self._path_is_up()
                if tag == Tag.MESSAGE:
                    await self._receive_message(connection, length)
                elif tag == Tag.MODEL:
                    await self._receive_model(connection, length)
                elif length or not self._obey(connection, tag):
                    raise FrameError("it sent a record out of turn")
        except FrameError as error:
            self._refuse(str(error))
        except (EOFError, OSError):
            self.hang_up()

    async def _path_is_up(self) -> None:
        await self._endpoint.until(lambda: self._endpoint.reaches(self._peer))

    def _obey(self, connection: Connection, tag: int) -> bool:
        """False for a control record that makes no sense now."""
        if tag == Tag.ACK and self._unacknowledged:
            self._charge_oldest(connection, delivered=True)
            self._endpoint.mailbox.on_ready(self._peer)
        elif tag == Tag.GOODBYE:
            # The other end hangs up, so that no unread byte is lost to a reset.
            connection.write(Tag.GOODBYE_ACK)
            self.depart()
        elif tag == Tag.GOODBYE_ACK and self._endpoint.finished:
            self.depart()
            self.hang_up()
        else:
            return tag == Tag.KEEP_ALIVE
        return True

    async def _read_frame(self, connection: Connection, length: int) -> bytes:
        frame = await connection.read_payload(length)
        await self._path_is_up()
        return frame

    async def _receive_model(self, connection: Connection, length: int) -> None:
        frame = await self._read_frame(connection, length)
        if not self._endpoint.on_model:
            raise FrameError("it sent a model to evaluate, which nobody here expects")
        self._endpoint.on_model(frame)

    async def _receive_message(self, connection: Connection, length: int) -> None:
        endpoint, wire = self._endpoint, 0
        endpoint.emit(events.ReceiveBegan(endpoint.now(), endpoint.node, self._peer))
        try:
            frame = await self._read_frame(connection, length)
            # The kernel may have counted this frame earlier, with the handshake or another message.
            wire = max(connection.wire_bytes()[1] - self._charged[1], length)
            self._charged[1] += wire
        finally:
            endpoint.emit(events.ReceiveEnded(endpoint.now(), endpoint.node, self._peer, wire))
        with np.errstate(all="ignore"):
            queue, message = endpoint.mailbox.read(self._peer, frame)
        check_finite(message)
        if (message.round, message.step) > self._newest:
            self._bad_frames, self._newest = 0, (message.round, message.step)
        connection.write(Tag.ACK)
        if not endpoint.finished:
            endpoint.on_message(message)
            endpoint.mailbox.deliver(queue, message)

    def _refuse(self, reason: str) -> None:
        endpoint = self._endpoint
        endpoint.manager.complain(self._peer, "frame", f"sent a frame that was dropped: {reason}")
        self.hang_up()
        self._bad_frames += 1
        if self._bad_frames >= MAX_BAD_FRAMES:
            endpoint.banned_until[self._peer] = time.monotonic() + BANNED_TIMEOUTS * endpoint.failure_timeout
            self._give_up()
