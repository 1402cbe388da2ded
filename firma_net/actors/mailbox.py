"""A node's mail: what it knows of each peer, what has come in, and what waits to go out.

Invariants:
- Of each peer's messages the newest two are kept, and of those waiting to be sent likewise. A peer in
  lock-step can be one step ahead, so one would be too few.
- A message is encoded when its turn comes, so a channel never counts on one that was dropped.
- Nothing that waits is woken while the node is offline.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from firma_net.wire.coder import Frame, FrameCoder
from firma_net.wire.message import Message

T = TypeVar("T")
KEPT = 2
NEVER = (-1, 0)


class Transport(Protocol):
    """Reliable, ordered connections to peers. It reports what happens on them to a `Mailbox`."""

    failure_timeout: float

    def attach(self, post: "Mailbox") -> None: ...

    def dial(self, peer: int) -> None:
        """Connect, and keep watching: from now on, the peer's silence counts."""

    def ready(self, peer: int) -> bool:
        """Whether a frame can go now. If not, `Mailbox.on_ready` follows when one can."""

    def send(self, peer: int, frame: Frame, message: Message) -> None: ...

    def say_goodbye(self) -> None:
        """Tell each peer, after the frames that were sent to it, that this node has finished."""


class Peer:
    __slots__ = (
        "asked",
        "channel",
        "departed",
        "gone",
        "heard",
        "inbox",
        "index",
        "outbox",
        "request",
        "told",
    )

    def __init__(self, index: int, channel: FrameCoder) -> None:
        self.index = index
        self.inbox: list[Message] = []
        self.gone = False  # silent for too long, or departed
        self.departed = False
        self.start_afresh(channel)

    def start_afresh(self, channel: FrameCoder) -> None:
        self.channel = channel
        self.heard = False  # on this connection
        self.outbox: deque[Message] | None = None
        # The latest (round, step) on this connection: that we sent, that we asked for, that it asked for.
        self.told = self.asked = self.request = NEVER


class Mailbox:
    def __init__(self, transport: Transport, new_channel: Callable[[], FrameCoder]) -> None:
        self.peers: dict[int, Peer] = {}
        self.online = True
        self.was_away = False  # for so long that the others may have gone on without this node
        self._cut_off = False  # a silence left it with no live connection, and nothing has come since
        self.failure_timeout = transport.failure_timeout
        self.observer: Callable[[Peer], None] = lambda peer: None  # told of all news of a peer
        self._transport, self._new_channel = transport, new_channel
        self._condition: Callable[[], Any] | None = None
        self._waiter: asyncio.Future[Any]
        transport.attach(self)

    # What protocols call.

    def peer(self, index: int) -> Peer:
        if index not in self.peers:
            self.peers[index] = Peer(index, self._new_channel())
            self._transport.dial(index)
        return self.peers[index]

    def send(self, peer: Peer, message: Message) -> None:
        peer.told = message.round, message.step
        if peer.outbox:
            peer.outbox.append(message)
        elif self._transport.ready(peer.index):
            self._transport.send(peer.index, peer.channel.encode(message), message)
        else:
            peer.outbox = deque([message], KEPT)

    def until(self, condition: Callable[[], T | None]) -> asyncio.Future[T]:
        """The first answer other than None that `condition` gives, asked now and whenever there is news."""
        self._condition = condition
        self._waiter = asyncio.Future()
        self.check()
        return self._waiter

    def check(self) -> None:
        if self._condition is None or not self.online:
            return
        answer = None if self._waiter.done() else self._condition()
        if answer is not None:
            self._condition = None
            self._waiter.set_result(answer)

    def awaited(self) -> list[int]:
        """While the node waits for mail, the peers that are there and have sent none."""
        return [p.index for p in self.peers.values() if self._condition and not p.gone and not p.inbox]

    async def close(self) -> None:
        await self.until(lambda: None if any(p.outbox and not p.gone for p in self.peers.values()) else True)
        self._transport.say_goodbye()

    # What the transport calls.

    def on_frame(self, index: int, frame: Frame) -> None:
        peer = self.peers.get(index) or self.peer(index)
        self.on_message(peer, peer.channel.decode(frame))

    def on_message(self, peer: Peer, message: Message) -> None:
        peer.inbox = [peer.inbox[-1], message] if peer.inbox else [message]
        peer.heard, self._cut_off = True, False
        if message.asks:
            peer.request = message.round, message.step
        self.observer(peer)
        self.check()

    def on_ready(self, index: int) -> None:
        peer = self.peers[index]
        while peer.outbox and self._transport.ready(index):
            message = peer.outbox.popleft()
            self._transport.send(index, peer.channel.encode(message), message)
        self.check()

    def on_silence(self, index: int) -> None:
        self._connection_changed(index, gone=True)

    def on_reconnect(self, index: int) -> None:
        """A new connection has taken the place of a broken one, and whatever was under way is lost."""
        self._connection_changed(index, gone=False)

    def on_goodbye(self, index: int) -> None:
        self._connection_changed(index, gone=True, departed=True)

    def on_offline(self) -> None:
        self.online = False

    def on_online(self, after_seconds: float) -> None:
        self.online = True
        self.was_away |= after_seconds >= self.failure_timeout
        for peer in self.peers.values():
            if peer.gone and not peer.departed:  # what we knew is stale: it gets another timeout
                peer.gone = False
                self.observer(peer)
        self.check()

    def _connection_changed(self, index: int, *, gone: bool, departed: bool = False) -> None:
        peer = self.peer(index)
        self.was_away |= self._cut_off and peer.gone and (departed or not gone)
        peer.gone, peer.departed = gone, departed
        peer.start_afresh(self._new_channel())
        if gone and not departed:
            self._cut_off = not any(other.heard for other in self.peers.values())
        self.observer(peer)
        self.check()
