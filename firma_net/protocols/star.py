"""The star: its server goes on without absent clients, and its clients stand still without the server."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from firma_net.learning.trainer import Vector
from firma_net.protocols.node import Node
from firma_net.protocols.post import Peer
from firma_net.wire.message import UPDATE, WEIGHTS, Message


def share_of(clients: int, fraction: float) -> int:
    """The nearest whole number, with halves rounded up, and at least one."""
    return max(1, int(round(fraction * clients, 9) + 0.5))


class Star:
    """The server calls `collect` once a round. A client loops over `models`, and calls `reply` for each."""

    def __init__(self, node: Node) -> None:
        self._node, self._post = node, node.post
        self._post.observer = self._serve if node.is_server else self._repeat_reply
        self._offer: Message | None = None
        self._chosen: set[int] = set()
        self._awaited: set[int] = set()
        self._replies: dict[int, Message] = {}
        self._patient = False

    async def collect(self, weights: Vector, fraction: float = 1.0) -> list[Message]:
        """Send `weights` to a seeded `fraction` of the clients. Returns their replies, in client order."""
        node, post = self._node, self._post
        chosen = self._choose(share_of(node.clients, fraction))
        await self._charge_coding(weights.size * len(chosen))
        self._offer = Message(WEIGHTS, node.round, 0, {WEIGHTS: weights})
        self._chosen, self._patient = set(chosen), True
        for client in chosen:
            self._serve(post.peer(client))
        # With every client gone, rounds would pass in no time. Each gives them one timeout to come back.
        timer = asyncio.get_running_loop().call_later(post.failure_timeout, self._lose_patience)
        await post.until(self._has_collected)
        timer.cancel()
        replies, self._replies, self._chosen, self._awaited = self._replies, {}, set(), set()
        node.participants = len(replies)
        return [replies[client] for client in sorted(replies)]

    def _choose(self, count: int) -> list[int]:
        node, peers = self._node, self._post.peers
        if count == node.clients:
            return list(range(count))
        drawn = node.random("fraction", node.round).permutation(node.clients).tolist()
        return sorted(sorted(drawn, key=lambda client: client in peers and peers[client].gone)[:count])

    def _serve(self, peer: Peer) -> None:
        client, inbox, peer.inbox = peer.index, peer.inbox, []
        if client not in self._chosen or not self._offer:
            return
        if inbox and inbox[-1].round == self._offer.round and inbox[-1].kind == UPDATE:
            self._replies[client] = inbox[-1]
        if peer.gone or client in self._replies:
            self._awaited.discard(client)
            return
        self._awaited.add(client)
        if peer.told < (self._offer.round, 0):
            self._post.send(peer, self._offer)

    def _has_collected(self) -> bool | None:
        return (
            self._node.overdue or (not self._awaited and (bool(self._replies) or not self._patient)) or None
        )

    def _lose_patience(self) -> None:
        self._patient = False
        self._post.check()

    async def models(self) -> AsyncIterator[Vector]:
        """Each model that the server sends, the newest if several wait, until it says goodbye."""
        node, server = self._node, self._post.peer(self._node.clients)

        def news() -> list[Message] | None:
            fresh = [m for m in server.inbox if m.round > node.round and m.kind == WEIGHTS]
            return [] if server.departed else fresh or None

        while fresh := await self._post.until(news):
            node.round, server.inbox, self._offer = fresh[-1].round, [], None
            yield fresh.pop()[WEIGHTS]

    async def reply(self, update: Vector, **extra: Any) -> None:
        """Send the change that this client made to the model, and any `extra` numbers, bytes or arrays."""
        await self._charge_coding(update.size)
        self._offer = Message(UPDATE, self._node.round, 1, {UPDATE: update, **extra}, asks=False)
        self._repeat_reply(self._post.peer(self._node.clients))

    def _repeat_reply(self, server: Peer) -> None:
        """Send the reply if the server has asked for it on this connection, and for nothing later."""
        if self._offer and server.told < server.request == (self._offer.round, 0):
            self._post.send(server, self._offer)

    async def _charge_coding(self, values: int) -> None:
        if self._node.terms.coding_operations:
            await self._node.compute(values * self._node.terms.coding_operations)
