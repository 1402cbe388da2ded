"""The real `Transport`: a link to each peer that one node deals with in one run.

A scenario's outages and cuts are acted out at both ends of the sockets: a node that cannot reach a peer
neither reads, writes, dials nor answers. A short one so pauses the connection, and a long one breaks it.
"""

import asyncio
import time
from collections.abc import Collection

from firma_net.errors import RunError
from firma_net.network.faults import Partition
from firma_net.results.events import Emit
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.endpoint import Endpoint
from firma_net.runtime.tcp.link import PeerLink
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.wire.coder import Frame
from firma_net.wire.message import Message


class TcpTransport(Endpoint):
    def __init__(
        self,
        manager: ConnectionManager,
        emit: Emit,
        failure_timeout: float,
        frame_limit: int,
        peers: Collection[int],
    ) -> None:
        """`peers` are those with whom this node may speak."""
        super().__init__(manager, emit, failure_timeout, frame_limit)
        self._peers = peers
        self.links: dict[int, PeerLink] = {}

    def open(self, epoch: float) -> None:
        """Take calls from now on. `epoch` is when the run began, by `time.monotonic`."""
        self.epoch, self.manager.transport = epoch, self
        self.spawn(self._send_keep_alives())

    async def close(self) -> None:
        self.manager.transport, self.finished = None, True
        for link in self.links.values():
            link.hang_up()
        tasks = list(self.tasks)
        await cancel_all(tasks)
        for task in tasks:  # a protocol may have been waiting for a task of its own that had failed
            if not task.cancelled():
                task.result()

    async def _send_keep_alives(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(self.keep_alive_seconds)
            # While this process was kept from running it could hear nothing, which is not the peer's fault.
            seconds = min(time.monotonic() - before, 1.5 * self.keep_alive_seconds)
            for link in list(self.links.values()) if self.online else ():
                link.keep_alive(seconds)
            self.changed.set()

    # What the mailbox calls.

    def dial(self, peer: int) -> None:
        if peer not in self._peers:
            raise RunError(f"on a real network, this protocol's topology has no link to node {peer}")
        self.links[peer] = PeerLink(self, peer)

    def ready(self, peer: int) -> bool:
        return self.links[peer].ready

    def send(self, peer: int, frame: Frame, message: Message) -> None:
        assert isinstance(frame, bytes)
        if len(frame) > self.frame_limit:
            self.fail(
                RunError(
                    f"a message of {len(frame):,} bytes is over this model's limit of {self.frame_limit:,}"
                )
            )
        else:
            self.links[peer].send(frame, message)

    def say_goodbye(self) -> None:
        self.finished = True
        for link in self.links.values():
            if link.connection and not link.departed:
                link.connection.write(Tag.GOODBYE)

    # What the connection manager calls.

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
        if peer not in self._peers:  # FedAvg's clients, say, have nothing to tell each other
            connection.close()
            return
        self.mailbox.peer(peer)
        self.links[peer].adopt(connection)

    # Faults.

    def set_online(self, online: bool, outage_seconds: float) -> None:
        self.online = online
        if online:
            for link in self.links.values():
                if outage_seconds >= self.failure_timeout:
                    link.hang_up()
                link.restart_watch()
            self._resume()

    def set_cut(self, cut: Partition, active: bool) -> None:
        self.cuts = [*self.cuts, cut] if active else [other for other in self.cuts if other is not cut]
        self._resume()

    def _resume(self) -> None:
        self.changed.set()
        for peer in list(self.links):
            self.mailbox.on_ready(peer)
