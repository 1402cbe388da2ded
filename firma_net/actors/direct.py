"""Plain `send` and `receive`, which need no rounds."""

import asyncio
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from firma_net.actors.context import NodeContext
from firma_net.actors.mailbox import PeerQueue
from firma_net.learning.trainer import Vector
from firma_net.wire.message import DIRECT, UPDATE, WEIGHTS, Message

SEND_WINDOW = 16  # `send` waits while so many messages wait to go to the peer


class NoSenderLeft(asyncio.CancelledError):
    """Ends a protocol that waits in `receive` when nobody can send to it any more."""


class DirectChannel:
    """Messages arrive once and in order, also across outages, unless a full mailbox drops the oldest."""

    def __init__(self, context: NodeContext, name: str) -> None:
        self._context, self._mailbox = context, context.mailbox
        self._channel = context.open_channel(name)
        # It follows the clock, so that a site which was restarted does not use a number twice.
        self._sequence = int(1000 * context.host.now())

    async def send(self, peer: int, weights: Vector | None = None, **extra: Any) -> None:
        """Returns once the message is queued. It waits only while a live peer is far behind."""
        context = self._context
        queue = self._channel.queue(context.checked_peer(peer))
        fields = context.checked_fields(extra if weights is None else {WEIGHTS: weights, **extra})
        for name, value in fields.items():
            if isinstance(value, np.ndarray) and value.flags.writeable:  # the caller may change it later
                fields[name] = value.copy()
        await context.charge_coding(sum(fields[name].size for name in fields.keys() & (WEIGHTS, UPDATE)))
        await self._mailbox.until(lambda: self._has_room(queue))
        if not queue.peer.departed:
            self._sequence += 1
            round, name = context.rounds.current, self._channel.name
            self._mailbox.send(
                queue, Message(DIRECT, round, self._sequence, fields, asks=False, channel=name)
            )

    @staticmethod
    def _has_room(queue: PeerQueue) -> bool | None:
        return queue.peer.gone or len(queue.outbox or ()) < SEND_WINDOW or None

    @overload
    async def receive(self) -> Message: ...

    @overload
    async def receive(self, unless: Callable[[], object]) -> Message | None: ...

    async def receive(self, unless: Callable[[], object] | None = None) -> Message | None:
        """The oldest unread message from any peer. With none, it returns None once `unless()` is true."""
        arrivals, rounds = self._channel.arrivals, self._context.rounds
        if not unless:  # a node that need not wait takes part in a round even if it hears nothing
            rounds.note_exchange()
        try:
            # Another task may take the message that woke this one.
            while await self._mailbox.until(lambda: self._has_news(unless)) and not arrivals:
                if unless and unless():
                    return None
                if self._no_sender_left():
                    raise NoSenderLeft
        finally:  # also after a timeout, since the node then no longer stands still
            rounds.set_isolated(False)
        message = arrivals.popleft().inbox.pop(0)
        rounds.note_heard([message.sender])
        if self._context.is_star_client and message.round > rounds.current:
            rounds.follow(message.round)
        return message

    def keep_latest_only(self) -> None:
        self._channel.latest_only = True

    def _has_news(self, unless: Callable[[], object] | None) -> bool | None:
        """It also reports when a node that needs a peer has none, as an exchange does."""
        context = self._context
        if self._channel.arrivals or (unless and unless()) or self._no_sender_left():
            return True
        peers = self._mailbox.peers.values()
        if not context.is_star_client:
            silent = any(not peer.departed for peer in peers) and all(peer.gone for peer in peers)
            context.rounds.set_isolated(silent)
        return None

    def _no_sender_left(self) -> bool:
        context, peers = self._context, self._mailbox.peers
        if context.is_star_client:  # a star's run ends with its server
            return self._mailbox.peer(context.config.clients).departed
        others = len(context.config.topology.nodes(context.config.clients)) - 1
        return len(peers) == others and all(peer.departed for peer in peers.values())
