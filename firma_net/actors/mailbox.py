"""A node's mail: what it knows of each peer, and on each named channel what has come in and waits to go out.

Invariants:
- A channel keeps the newest `capacity` messages from each peer, and as many that wait to go to it. For an
  exchange that is two, since a peer in lock-step can be one step ahead, and a newer value replaces an older.
- Direct messages outlive a broken connection, and arrive once and in order. Any drop is recorded.
- A message is encoded when its turn comes, so a codec never counts on one that was dropped.
- Nothing that waits is woken while the node is offline.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeVar

from firma_net.wire.coder import Frame, FrameCoder
from firma_net.wire.frame import FrameError, unpack
from firma_net.wire.message import DIRECT, Message

T = TypeVar("T")
EXCHANGE_CAPACITY, DIRECT_CAPACITY = 2, 64
MAX_CHANNELS = 64
PeerStatus = Literal["ready", "busy", "gone", "finished"]
NEVER = (-1, 0)  # a (round, step) before all others


class Transport(Protocol):
    """Reliable, ordered connections to peers. It reports what happens on them to a `Mailbox`."""

    failure_timeout: float

    def attach(self, mailbox: "Mailbox") -> None: ...

    def dial(self, peer: int) -> None:
        """Connect, and keep watching: from now on, the peer's silence counts."""

    def ready(self, peer: int) -> bool:
        """Whether a frame can go now. If not, `Mailbox.on_ready` follows when one can."""

    def send(self, peer: int, frame: Frame, message: Message) -> None: ...

    def say_goodbye(self) -> None:
        """Tell each peer, after the frames that were sent to it, that this node has finished."""

    def set_online(self, online: bool, outage_seconds: float) -> None: ...


class Peer:
    __slots__ = ("departed", "gone", "heard", "index", "is_source", "queues")

    def __init__(self, index: int) -> None:
        self.index = index
        self.gone = False  # it has been silent for too long, or has departed
        self.departed = False  # it has said goodbye
        self.heard = False  # on the present connection
        self.is_source = False  # some exchange takes values from it
        self.queues: list[PeerQueue] = []


class PeerQueue:
    """One channel's messages from and to one peer."""

    __slots__ = ("asked", "channel", "coder", "inbox", "last_sequence", "outbox", "peer", "request", "told")

    def __init__(self, channel: "Channel", peer: Peer, coder: FrameCoder) -> None:
        self.channel, self.peer, self.coder = channel, peer, coder
        self.inbox: list[Message] = []
        self.outbox: deque[Message] | None = None
        self.last_sequence = -1  # of the direct messages received
        # The latest (round, step) on this connection: that we sent, that we asked for, that it asked for.
        self.told = self.asked = self.request = NEVER

    def reset(self, coder: FrameCoder) -> None:
        """The connection has broken. An exchange will offer its value again, so only direct messages stay."""
        self.coder = coder
        self.told = self.asked = self.request = NEVER
        if self.outbox:
            self.outbox = deque(message for message in self.outbox if message.kind == DIRECT)


class Channel:
    """Keeps one conversation apart from the others, so that a node can be in a ring and a star at once."""

    def __init__(self, mailbox: "Mailbox", name: str) -> None:
        self._mailbox, self.name = mailbox, name
        self.capacity = EXCHANGE_CAPACITY
        self.latest_only = False  # a peer's direct message replaces one of its own that is unread
        self.queues: dict[int, PeerQueue] = {}
        self.arrivals: deque[PeerQueue] = deque()  # one entry for each unread direct message
        self.observer: Callable[[PeerQueue], None] = lambda queue: None  # it is told all news of a peer

    def queue(self, index: int) -> PeerQueue:
        if index not in self.queues:
            peer = self._mailbox.peer(index)
            self.queues[index] = PeerQueue(self, peer, self._mailbox.new_coder())
            peer.queues.append(self.queues[index])
        return self.queues[index]


class Mailbox:
    def __init__(
        self,
        index: int,
        transport: Transport,
        new_coder: Callable[[], FrameCoder],
        validate: Callable[[Message], None],
        on_drop: Callable[[], None],
    ) -> None:
        self.peers: dict[int, Peer] = {}
        self.online = True
        self.was_away = False  # for so long that the others may have gone on without this node
        self.new_coder = new_coder
        self._index, self._transport, self._validate, self._on_drop = index, transport, validate, on_drop
        self._cut_off = False  # a silence left it with no live connection, and nothing has come since
        self._closing = self._watches_links = False
        self._channels: dict[str, Channel] = {}
        self._waiters: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        transport.attach(self)

    # What the node calls.

    def channel(self, name: str) -> Channel:
        if name not in self._channels:
            if len(self._channels) == MAX_CHANNELS:
                raise FrameError(f"a node can have at most {MAX_CHANNELS} channels")
            self._channels[name] = Channel(self, name)
        return self._channels[name]

    def peer(self, index: int) -> Peer:
        if index not in self.peers:
            self.peers[index] = Peer(index)
            self._transport.dial(index)
        return self.peers[index]

    def send(self, queue: PeerQueue, message: Message) -> None:
        """Send it now, or else when the connection is ready."""
        message.sender, queue.told = self._index, (message.round, message.step)
        if queue.outbox:
            queue.outbox.append(message)
            direct = message.kind == DIRECT
            if len(queue.outbox) > (DIRECT_CAPACITY if direct else queue.channel.capacity):
                queue.outbox.popleft()
                if direct:
                    self._on_drop()
        elif self._transport.ready(queue.peer.index):
            self._transport.send(queue.peer.index, queue.coder.encode(message), message)
        else:
            queue.outbox = deque([message])

    def status(self, index: int) -> PeerStatus:
        if not (peer := self.peers.get(index)):
            return "ready"
        if peer.gone:
            return "finished" if peer.departed else "gone"
        self._watches_links = True
        is_free = self._transport.ready(index) and not any(queue.outbox for queue in peer.queues)
        return "ready" if is_free else "busy"

    def until(self, condition: Callable[[], T | None]) -> asyncio.Future[T]:
        """The first answer other than None that `condition` gives, asked now and whenever there is news."""
        future: asyncio.Future[T] = asyncio.Future()
        if self.online and (answer := condition()) is not None:
            future.set_result(answer)
        else:
            self._waiters = [waiter for waiter in self._waiters if not waiter[1].done()]
            self._waiters.append((condition, future))
        return future

    def check(self) -> None:
        for condition, future in self._waiters if self.online else ():
            if not future.done() and (answer := condition()) is not None:
                future.set_result(answer)

    def awaited(self) -> list[int]:
        """While the node waits for mail, the peers that are there and have sent none."""
        if all(future.done() for _, future in self._waiters):
            return []
        return [p.index for p in self.peers.values() if not p.gone and not any(q.inbox for q in p.queues)]

    async def close(self) -> None:
        def flushed() -> bool | None:
            waiting = (queue.outbox for peer in self.peers.values() if not peer.gone for queue in peer.queues)
            return None if any(waiting) else True

        self._closing = True
        await self.until(flushed)
        self._transport.say_goodbye()

    # What the transport calls.

    def read(self, index: int, frame: Frame) -> tuple[PeerQueue, Message]:
        """Raises FrameError if the frame is malformed, or is none that this run's protocol sends."""
        message = unpack(frame) if isinstance(frame, bytes) else frame.message
        channel = self._channels.get(message.channel) or self.channel(message.channel)
        queue = channel.queues.get(index) or channel.queue(index)
        if isinstance(frame, bytes):
            message = queue.coder.decode(message)
            message.sender = index
            self._validate(message)
        else:
            queue.coder.metadata = message.metadata
        return queue, message

    def deliver(self, queue: PeerQueue, message: Message) -> None:
        queue.peer.heard, self._cut_off = True, False
        if message.kind == DIRECT:
            self._keep_direct(queue, message)
        else:
            queue.inbox.append(message)
            del queue.inbox[: -queue.channel.capacity]
            if message.asks:
                queue.request = message.round, message.step
        queue.channel.observer(queue)
        self.check()

    def _keep_direct(self, queue: PeerQueue, message: Message) -> None:
        if message.step <= queue.last_sequence:  # it came before, but its acknowledgement was lost
            return
        queue.last_sequence = message.step
        queue.inbox.append(message)
        if queue.channel.latest_only and len(queue.inbox) > 1:
            del queue.inbox[-2]
        elif len(queue.inbox) > DIRECT_CAPACITY:
            del queue.inbox[0]
            self._on_drop()
        else:
            queue.channel.arrivals.append(queue)

    def on_ready(self, index: int) -> None:
        awaited = self._closing or self._watches_links  # few conditions depend on a connection's being free
        for queue in self.peers[index].queues:
            while queue.outbox and self._transport.ready(index):
                message = queue.outbox.popleft()
                self._transport.send(index, queue.coder.encode(message), message)
                awaited |= message.kind == DIRECT
        if awaited:
            self.check()

    def on_undelivered(self, index: int, messages: Iterable[Message]) -> None:
        """These were under way, oldest first, when the connection broke."""
        for message in reversed([message for message in messages if message.kind == DIRECT]):
            queue = self._channels[message.channel].queues[index]
            queue.outbox = deque([message, *(queue.outbox or ())])

    def on_silence(self, index: int) -> None:
        self._connection_changed(index, gone=True)

    def on_reconnect(self, index: int) -> None:
        """A new connection has taken the place of a broken one."""
        self._connection_changed(index, gone=False)

    def on_goodbye(self, index: int) -> None:
        self._connection_changed(index, gone=True, departed=True)

    def on_offline(self) -> None:
        self.online = False

    def on_online(self, after_seconds: float) -> None:
        self.online = True
        self.was_away |= after_seconds >= self._transport.failure_timeout
        for peer in list(self.peers.values()):
            if peer.gone and not peer.departed:  # what we knew is stale, so it gets another timeout
                peer.gone = False
                for queue in peer.queues:
                    queue.channel.observer(queue)
        self.check()

    def _connection_changed(self, index: int, *, gone: bool, departed: bool = False) -> None:
        peer = self.peer(index)
        if self._cut_off and peer.gone and (departed or not gone):  # its path is back
            self.was_away = True
        peer.gone, peer.departed, peer.heard = gone, departed, False
        if gone and not departed:
            self._cut_off = not any(other.heard for other in self.peers.values())
        for queue in peer.queues:
            queue.reset(self.new_coder())
            queue.channel.observer(queue)
        self.check()
