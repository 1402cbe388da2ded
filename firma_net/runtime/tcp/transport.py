"""The real `Transport`: a link to each peer that one run of one node deals with.

A scenario's outages and cuts are acted out at both ends of the sockets: a node that cannot reach a peer
neither reads, writes, dials nor answers. A short one so pauses the connection, and a long one breaks it.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Coroutine
from typing import Any, Protocol

from firma_net.actors.mailbox import Mailbox
from firma_net.actors.validator import MessageValidator
from firma_net.errors import RunError
from firma_net.network.faults import Partition
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.link import PeerLink
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.wire.coder import Frame
from firma_net.wire.frame import FrameError
from firma_net.wire.message import Message

BEATS_A_TIMEOUT = 10


class Report(Protocol):
    def __call__(self, event: str, /, *details: Any) -> None:
        """Tell whoever keeps the record; see `Ledger`."""


class TcpTransport:
    def __init__(
        self, manager: ConnectionManager, peers: Collection[int], validator: MessageValidator, report: Report,
        failure_timeout: float,
    ) -> None:  # fmt: skip
        self.manager, self.validator, self.report, self._peers = manager, validator, report, peers
        self.failure_timeout = failure_timeout
        self.quiet_timeout = failure_timeout  # for a peer whose socket is still there
        self.beat = min(max(failure_timeout / BEATS_A_TIMEOUT, 0.01), 1.0)
        self.epoch = time.monotonic()
        self.links: dict[int, PeerLink] = {}
        self.online, self.finished = True, False
        self.changed = asyncio.Event()
        self.outcome: asyncio.Future[str | None] = asyncio.Future()  # why the run stopped early, if it did
        self.tap: Callable[[Message], None] = lambda message: None  # sees each message before the post does
        self.on_score: Callable[[int, bytes], None] | None = None
        self.newest_score = b""  # a server's, for clients that connect after it was sent
        self._cuts: list[Partition] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, epoch: float) -> None:
        """Take calls from now on. `epoch` is when the run began, by `time.monotonic`."""
        self.epoch, self.manager.party = epoch, self
        self.spawn(self._keep_time())

    async def close(self) -> None:
        self.manager.party, self.finished = None, True
        for link in self.links.values():
            link.hang_up()
        tasks = list(self._tasks)
        await cancel_all(tasks)
        for task in tasks:  # a protocol may have been waiting for a task of its own that had failed
            if not task.cancelled():
                task.result()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends with the run, and whose error ends the run."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)

    async def _keep_time(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(self.beat)
            # While this process was kept from running it could hear nothing, which is not the peer's fault.
            seconds = min(time.monotonic() - before, 1.5 * self.beat)
            for link in list(self.links.values()) if self.online else ():
                link.beat(seconds)
            self.changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    async def path_to(self, peer: int) -> None:
        await self.until(lambda: self.reaches(peer))

    def take_score(self, peer: int, frame: bytes) -> None:
        if not self.on_score:
            raise FrameError("it sent a model to score, which nobody here expects")
        self.on_score(peer, frame)

    # What the post calls.

    def attach(self, post: Mailbox) -> None:
        self.post = post

    def dial(self, peer: int) -> None:
        if peer not in self._peers:
            raise RunError(f"on a real network, this protocol's topology has no link to node {peer}")
        self.links[peer] = PeerLink(self, peer)

    def ready(self, peer: int) -> bool:
        return self.links[peer].ready

    def send(self, peer: int, frame: Frame, message: Message) -> None:
        assert isinstance(frame, bytes)
        if len(frame) > (limit := self.validator.frame_limit):
            self._fail(RunError(f"a message of {len(frame):,} bytes is over this model's limit of {limit:,}"))
        else:
            self.links[peer].send(frame, message)

    def say_goodbye(self) -> None:
        self.finished = True
        for link in self.links.values():
            if link.connection and not link.departed:
                link.connection.write(Tag.GOODBYE)

    # What the manager calls.

    def now(self) -> float:
        return max(time.monotonic() - self.epoch, 0.0)

    def reaches(self, peer: int) -> bool:
        shunned = peer in self.links and time.monotonic() < self.links[peer].shunned_until
        cut = any(cut.separates(self.manager.node, peer) for cut in self._cuts)
        return self.online and not shunned and not cut

    def connected(self, peer: int) -> bool:
        return peer in self.links and self.links[peer].connection is not None

    def heard_of(self, peer: int, *, finished: bool) -> None:
        """The peer is alive, but is past this run or has yet to begin it."""
        if peer in self.links and not self.connected(peer):
            if finished:
                self.links[peer].depart()
                self.changed.set()
            elif not self.finished:
                self.links[peer].hear()

    def adopt(self, peer: int, connection: Connection) -> None:
        if peer not in self._peers:  # a star's client, say, has nothing to tell another
            connection.close()
            return
        self.post.peer(peer)
        self.links[peer].adopt(connection)

    # Faults.

    def go_offline(self) -> None:
        self.online = False
        self.post.on_offline()

    def come_back(self, after_seconds: float) -> None:
        self.online = True
        for link in self.links.values():
            if after_seconds >= self.failure_timeout:
                link.hang_up()
            link.forgive()
        self.post.on_online(after_seconds)
        self._resume()

    def set_cut(self, cut: Partition, active: bool) -> None:
        self._cuts = [*self._cuts, cut] if active else [other for other in self._cuts if other is not cut]
        self._resume()

    def _resume(self) -> None:
        self.changed.set()
        for peer in list(self.links):
            self.post.on_ready(peer)
