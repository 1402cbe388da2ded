"""A node's lasting tie to one peer: the connections that come and go, and the watch on its silence.

Invariants:
- Any byte from the peer ends its silence, which counts only while this node is online and gets to run.
- A bad frame breaks the connection, so that both codecs start afresh. After a few with no progress between
  them, the peer counts as gone and is shunned for a while.
- A message is charged when its ack comes, or when its connection breaks.
"""

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from firma_net.actors.mailbox import KEPT, NEVER
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.manager import pauses
from firma_net.wire.frame import FrameError
from firma_net.wire.message import Message

if TYPE_CHECKING:
    from firma_net.runtime.tcp.transport import TcpTransport

MOST_STRIKES = 3
SHUNNED_TIMEOUTS = 4
BACKLOG_FRAMES = 6  # a peer that lets more pile up is not reading


class PeerLink:
    def __init__(self, transport: "TcpTransport", peer: int) -> None:
        self._transport, self._peer = transport, peer
        self.connection: Connection | None = None
        self.silent = 0.0
        self.shunned_until = 0.0
        self.given_up = self.departed = False
        self._missing = False  # its connection ended, or nothing answers at its address
        self._stale = False  # the post must start afresh with the next connection
        self._strikes, self._newest = 0, NEVER
        self._flights: deque[int] = deque()  # the sizes of the messages that have no ack yet
        self._charged = [0, 0]  # of this connection's wire bytes, out and in
        self._listener: asyncio.Task[None] | None = None
        transport.spawn(self._keep_dialling())

    @property
    def ready(self) -> bool:
        return bool(self.connection and len(self._flights) < KEPT and not self.departed and self._usable)

    @property
    def settled(self) -> bool:
        """Whether a node that has finished owes this peer nothing more."""
        return not self.connection and (self.departed or self.given_up)

    @property
    def _usable(self) -> bool:
        return self._transport.reaches(self._peer)

    def send(self, frame: bytes, message: Message) -> None:
        assert self.connection
        self._flights.append(len(frame))
        self._transport.report("sent", self._peer, message.round, message.step, message.kind, len(frame))
        self.connection.write(Tag.MESSAGE, frame)

    def hear(self) -> None:
        if self._usable and not self.departed:
            self.silent = -self._transport.beat  # the next beat adds one, however soon it comes

    def beat(self, seconds: float) -> None:
        transport = self._transport
        if self.connection and self._usable and not self.departed:
            self.connection.write(Tag.KEEP_ALIVE)
            if self.connection.backlog > BACKLOG_FRAMES * transport.validator.frame_limit:
                self._strike("it does not read what it is sent")
        self.silent += seconds
        if self.silent >= (transport.failure_timeout if self._missing else transport.quiet_timeout):
            self._give_up()

    def forgive(self) -> None:
        """This node is back online, so what it knew is stale."""
        self.silent = 0.0
        self._set_given_up(False)

    def _give_up(self) -> None:
        self.hang_up()
        if not self.given_up and not self.departed:
            self._stale = True
            self._set_given_up(True)
            if not self._transport.finished:
                self._transport.post.on_silence(self._peer)

    def _set_given_up(self, given_up: bool) -> None:
        if given_up != self.given_up:
            self.given_up = given_up
            self._transport.report("lost", self._peer, given_up)

    def depart(self) -> None:
        if not self.departed:
            self.departed = self._stale = True
            self._set_given_up(False)
            if not self._transport.finished:
                self._transport.post.on_goodbye(self._peer)

    async def _keep_dialling(self) -> None:
        waits = pauses()
        while True:
            if self._listener:
                await asyncio.wait([self._listener])
                waits = pauses()
            elif self._usable and not self.departed and not await self._transport.manager.call(self._peer):
                self._missing = not self.connection
            await asyncio.sleep(next(waits))

    def adopt(self, connection: Connection) -> None:
        self.hang_up()
        transport, stale = self._transport, self._stale
        self.connection, connection.on_bytes, self._charged = (
            connection,
            self.hear,
            list(connection.wire_bytes()),
        )
        self._listener = transport.spawn(self._listen(connection))
        self._missing = self._stale = self.departed = False
        self._set_given_up(False)
        self.hear()
        if transport.newest_score:
            connection.write(Tag.SCORE, transport.newest_score)
        if transport.finished:
            connection.write(Tag.GOODBYE)
        elif stale:
            transport.post.on_reconnect(self._peer)
        else:
            transport.post.on_ready(self._peer)

    def hang_up(self) -> None:
        if not self.connection:
            return
        while self._flights:
            self._settle(self.connection, arrived=False)
        self.connection.close()
        if self._listener and self._listener is not asyncio.current_task():
            self._listener.cancel()
        self.connection = self._listener = None
        self._missing = self._stale = True
        self._transport.changed.set()

    def _settle(self, connection: Connection, *, arrived: bool) -> None:
        """The kernel counts by connection, so messages that were under way together share by size."""
        share = self._flights[0] / sum(self._flights)
        wire, size = round((connection.wire_bytes()[0] - self._charged[0]) * share), self._flights.popleft()
        wire = max(wire, size if arrived else 0)
        self._charged[0] += wire
        self._transport.report("settled", self._peer, wire, arrived)

    async def _listen(self, connection: Connection) -> None:
        transport = self._transport
        try:
            while True:
                tag, length = await connection.read_envelope(transport.validator.frame_limit)
                await transport.path_to(self._peer)
                if tag in (Tag.MESSAGE, Tag.SCORE):
                    await self._receive(connection, Tag(tag), length)
                elif length or not self._control(connection, tag):
                    raise FrameError("it sent a record out of turn")
                if connection is not self.connection:
                    return
        except FrameError as error:
            self._strike(str(error))
        except (EOFError, OSError):
            self.hang_up()

    def _control(self, connection: Connection, tag: int) -> bool:
        if tag == Tag.ACK and self._flights:
            self._settle(connection, arrived=True)
            self._transport.post.on_ready(self._peer)
        elif tag == Tag.GOODBYE:
            connection.write(
                Tag.FAREWELL
            )  # the other end hangs up, so that nothing unread is lost to a reset
            self.depart()
        elif tag == Tag.FAREWELL and self._transport.finished:
            self.depart()
            self.hang_up()
        else:
            return tag == Tag.KEEP_ALIVE
        return True

    async def _receive(self, connection: Connection, tag: Tag, length: int) -> None:
        transport, counted = self._transport, tag == Tag.MESSAGE
        if counted:
            transport.report("receiving", self._peer)
        wire = 0
        try:
            frame = await connection.read_payload(length)
            await transport.path_to(self._peer)
            wire = connection.wire_bytes()[1] - self._charged[1]
            self._charged[1] += wire
        finally:
            if counted:
                transport.report("received", self._peer, wire)
        if not counted:
            transport.take_score(self._peer, frame)
            return
        peer = transport.post.peer(self._peer)
        with np.errstate(all="ignore"):
            message = peer.channel.decode(frame)
        transport.validator.check(message)
        if (message.round, message.step) > self._newest:
            self._strikes, self._newest = 0, (message.round, message.step)
        connection.write(Tag.ACK)
        if not transport.finished:
            transport.tap(message)
            transport.post.on_message(peer, message)

    def _strike(self, reason: str) -> None:
        self._transport.manager.complain(self._peer, "frame", f"sent a frame that was dropped: {reason}")
        self.hang_up()
        self._strikes += 1
        if self._strikes >= MOST_STRIKES:
            self.shunned_until = time.monotonic() + SHUNNED_TIMEOUTS * self._transport.failure_timeout
            self._give_up()
