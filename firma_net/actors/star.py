"""The star: its server goes on without absent clients. Whoever hears nobody stands still."""

from collections.abc import AsyncIterator
from typing import Any

from firma_net.actors.mailbox import PeerQueue
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.message import STAR, UPDATE, WEIGHTS, Message

UNDONE = "undone"  # the kind of a reply whose training diverged


def share_of(clients: int, fraction: float) -> int:
    """The nearest whole number, with halves rounded up, and at least one."""
    return max(1, int(round(fraction * clients, 9) + 0.5))


class Star:
    """The server calls `collect` once a round. A client loops over `models`, and calls `reply` for each."""

    def __init__(self, node: Node) -> None:
        self._node, self._context, self._server = node, node.context, node.server
        self._mailbox, self._rounds = node.context.mailbox, node.context.rounds
        self._channel = node.context.open_channel(STAR)
        self._channel.observer = self._serve if node.is_server else self._repeat_reply
        self._round = 0  # of the server's latest model
        self._offer: Message | None = None
        self._chosen: set[int] = set()
        self._awaited: set[int] = set()
        self._replies: dict[int, Message] = {}

    # The server's side.

    async def collect(self, weights: Vector, fraction: float = 1.0) -> list[Message]:
        """Send `weights` to a seeded `fraction` of the clients. Returns their replies, in client order.

        If all of them are gone it turns to others, and with none left it waits for one to come back.
        """
        node, rounds, weights = self._node, self._rounds, self._context.model.as_float32(weights)
        if not node.is_server or rounds.current == self._round:
            raise ValueError("only the server calls `collect`, once in each of `node.rounds()`")
        self._round = rounds.current
        self._offer = Message(WEIGHTS, self._round, 0, {WEIGHTS: weights}, channel=STAR)
        while True:
            chosen = [c for c in self._choose(share_of(node.clients, fraction)) if c not in self._chosen]
            await self._context.charge_coding(weights.size * len(chosen))
            self._chosen.update(chosen)
            for client in chosen:
                self._serve(self._channel.queue(client))
            await self._mailbox.until(lambda: rounds.overdue or not self._awaited or None)
            if not self._replies:
                await self._mailbox.until(self._has_a_client)
            if self._replies or rounds.overdue:
                break
        replies = {client: reply for client, reply in sorted(self._replies.items()) if reply.kind == UPDATE}
        self._replies, self._chosen, self._awaited = {}, set(), set()
        rounds.note_heard(replies)
        if self._context.config.buffers:
            self._context.model.bound_buffers(weights, [reply[UPDATE] for reply in replies.values()])
        return list(replies.values())

    def _has_a_client(self) -> bool | None:
        """True also if none is worth waiting for: the deadline has passed, or all have finished."""
        rounds, peers = self._rounds, self._mailbox.peers.values()
        knows_all = len(peers) == self._node.clients
        if knows_all and all(peer.departed for peer in peers):
            rounds.stop_waiting()
        rounds.set_isolated(knows_all and all(peer.gone for peer in peers))
        return rounds.overdue or not rounds.isolated or None

    def _choose(self, count: int) -> list[int]:
        """Those known to be gone are chosen last."""
        node, peers = self._node, self._mailbox.peers
        if count == node.clients:
            return list(range(count))
        drawn = node.random("fraction", self._round).permutation(node.clients).tolist()
        return sorted(sorted(drawn, key=lambda client: client in peers and peers[client].gone)[:count])

    def _serve(self, queue: PeerQueue) -> None:
        client, inbox, queue.inbox = queue.peer.index, queue.inbox, []
        if client not in self._chosen or not self._offer:
            return
        if inbox and inbox[-1].round == self._round and inbox[-1].kind in (UPDATE, UNDONE):
            self._replies[client] = inbox[-1]
        if queue.peer.gone or client in self._replies:
            self._awaited.discard(client)
            return
        self._awaited.add(client)
        if queue.told < (self._round, 0):
            self._mailbox.send(queue, self._offer)

    # A client's side.

    async def models(self) -> AsyncIterator[Vector]:
        """Each model that the server sends, the newest if several wait, until it says goodbye."""
        server = self._channel.queue(self._context.checked_peer(self._server))

        def news() -> list[Message] | None:
            if server.peer.departed:
                return []
            for message in reversed(server.inbox):
                if message.round > self._round and message.kind == WEIGHTS:
                    return [message]
            return None

        while fresh := await self._mailbox.until(news):
            self._round, server.inbox, self._offer = fresh[-1].round, [], None
            self._rounds.follow(self._round)
            yield fresh.pop()[WEIGHTS]

    async def reply(self, update: Vector, **extra: Any) -> None:
        """Send the change that this client made to the model, and any `extra` numbers, bytes or arrays."""
        if self._node.is_server:
            raise ValueError("only a client calls `reply`")
        context = self._context
        fields = context.checked_fields({UPDATE: update, **extra})
        if context.config.coding_operations:
            await context.charge_coding(update.size)
        kind = UNDONE if context.model.diverged_in == self._rounds.current else UPDATE
        self._offer = Message(kind, self._round, 1, fields, asks=False, channel=STAR)
        self._repeat_reply(self._channel.queue(self._server))

    def _repeat_reply(self, server: PeerQueue) -> None:
        """Send the reply if the server has asked for it on this connection, and for nothing later."""
        if self._offer and server.told < server.request == (self._round, 0):
            self._mailbox.send(server, self._offer)
