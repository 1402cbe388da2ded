"""The star: its server goes on without absent clients. Whoever hears nobody stands still."""

from collections.abc import AsyncIterator
from typing import Any

import numpy as np

from firma_net.actors.mailbox import Peer
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.message import UPDATE, WEIGHTS, Message

UNDONE = "undone"  # the kind of a reply whose training diverged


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

    async def collect(self, weights: Vector, fraction: float = 1.0) -> list[Message]:
        """Send `weights` to a seeded `fraction` of the clients. Returns their replies, in client order.

        If all of them are gone it turns to others, and with none left it waits for one to come back.
        """
        node, post, weights = self._node, self._post, self._node.as_float32(weights)
        self._offer = Message(WEIGHTS, node.round, 0, {WEIGHTS: weights})
        while True:
            chosen = [c for c in self._choose(share_of(node.clients, fraction)) if c not in self._chosen]
            await self._charge_coding(weights.size * len(chosen))
            self._chosen.update(chosen)
            for client in chosen:
                self._serve(post.peer(client))
            await post.until(lambda: node.overdue or not self._awaited or None)
            if not self._replies:
                await post.until(self._has_a_client)
            if self._replies or node.overdue:
                break
        replies = {client: reply for client, reply in sorted(self._replies.items()) if reply.kind == UPDATE}
        self._replies, self._chosen, self._awaited = {}, set(), set()
        node.participants = list(replies)
        self._bound_buffers(weights, [reply[UPDATE] for reply in replies.values()])
        return list(replies.values())

    def _has_a_client(self) -> bool | None:
        """True also if none is worth waiting for: the deadline has passed, or all have finished."""
        node, peers = self._node, self._post.peers.values()
        if len(peers) == node.clients and all(peer.departed for peer in peers):
            node.overdue = True
        node.set_isolated(len(peers) == node.clients and all(peer.gone for peer in peers))
        return node.overdue or not node.isolated or None

    def _bound_buffers(self, weights: Vector, updates: list[Vector]) -> None:
        """A server's momentum must not carry a statistic beyond the values that the nodes have for it."""
        self._node.buffer_bounds = []
        for span in (slice(span.start, span.stop) for span in self._node.terms.buffers):
            values = np.stack([weights[span], *(weights[span] + update[span] for update in updates)])
            self._node.buffer_bounds.append((span, values.min(axis=0), values.max(axis=0)))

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
        if inbox and inbox[-1].round == self._offer.round and inbox[-1].kind in (UPDATE, UNDONE):
            self._replies[client] = inbox[-1]
        if peer.gone or client in self._replies:
            self._awaited.discard(client)
            return
        self._awaited.add(client)
        if peer.told < (self._offer.round, 0):
            self._post.send(peer, self._offer)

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
        node, update = self._node, self._node.as_float32(update)
        await self._charge_coding(update.size)
        kind = UNDONE if node.diverged_in == node.round else UPDATE
        self._offer = Message(kind, node.round, 1, {UPDATE: update, **extra}, asks=False)
        self._repeat_reply(self._post.peer(self._node.clients))

    def _repeat_reply(self, server: Peer) -> None:
        """Send the reply if the server has asked for it on this connection, and for nothing later."""
        if self._offer and server.told < server.request == (self._offer.round, 0):
            self._post.send(server, self._offer)

    async def _charge_coding(self, values: int) -> None:
        if self._node.terms.coding_operations:
            await self._node.compute(values * self._node.terms.coding_operations)
