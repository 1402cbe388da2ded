"""The ring: a neighbour on each side, closing around whoever is absent."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from firma_net.actors.exchange import Exchanger
from firma_net.actors.node import Node
from firma_net.actors.topology import ring_sides
from firma_net.learning.trainer import Vector
from firma_net.results.events import OrderAdopted
from firma_net.streams import stream
from firma_net.wire.message import RING, Message

# The right comes first, so that a peer who is both neighbours is told what a right neighbour needs.
RIGHT, LEFT = 0, 1
_PLACE = np.dtype(">u4")  # big-endian, so that orders compare as their bytes do


@functools.lru_cache(maxsize=16)
def permutation(seed: int, clients: int, number: int) -> tuple[list[int], list[int]]:
    """An order that every node works out for itself, and each client's place in it. The first is 0, 1, 2…"""
    order = stream(seed, "seating", number).permutation(clients) if number else np.arange(clients)
    return order.tolist(), order.argsort().tolist()


class Ring(Exchanger):
    """Starts in the scenario's `order`, by default the clients' own. Left is the previous client in it.

    With several `permutations`, the rounds take turns through that order and seeded shuffles of it.
    """

    def __init__(self, node: Node, permutations: int = 1, *, channel: str = RING) -> None:
        super().__init__(node, channel, ring_sides(node.index, node.clients))
        self._permutations = permutations
        if order := self._context.config.ring_order:
            self._set_order(order, order.index(node.index))
        self._connect()

    async def exchange(self, weights: Vector, **extra: Any) -> tuple[Message | None, Message | None]:
        """Send `weights` and any `extra` numbers, bytes or arrays. Returns the left's and the right's.

        A side that has nobody, or whose value missed the deadline, gives None.
        """
        right, left = await self._exchange_weights(weights, extra)
        return left, right

    def propose(self, order: list[int], unknown: int) -> None:
        """Go into `order`, which was built without knowing `unknown` clients, and spread it as metadata.

        Nodes adopt the best order that they hear of: built on the most clients, then lexicographically first.
        """
        self._adopt(np.array([unknown, *order], _PLACE).tobytes())

    def _begin_round(self) -> None:
        node, round = self.node, self._stamp[0]
        if self._permutations > 1 and round:
            order, places = permutation(
                self._context.config.seed, node.clients, (round - 1) % self._permutations
            )
            self._set_order(order, places[node.index])
        for queue in self._channel.queues.values():
            proposal = queue.coder.metadata
            if proposal and (proposal < self._metadata or not self._metadata):
                self._adopt(proposal)

    def _adopt(self, proposal: bytes) -> None:
        if len(proposal) != (self.node.clients + 1) * _PLACE.itemsize:
            return
        order = np.frombuffer(proposal, _PLACE)[1:].tolist()
        if sorted(order) == list(range(self.node.clients)):
            self._metadata = proposal
            self._set_order(order, order.index(self.node.index))

    def _set_order(self, order: Sequence[int], place: int) -> None:
        self.order, self._sides = order, ring_sides(place, self.node.clients)
        self._context.host.emit(OrderAdopted(self.node.time, self.node.index, order))
