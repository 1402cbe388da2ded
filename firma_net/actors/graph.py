"""Exchanges along the fixed edges of a graph."""

from collections.abc import Iterable
from typing import Any

from firma_net.actors.exchange import Exchanger
from firma_net.actors.mailbox import DIRECT_CAPACITY, EXCHANGE_CAPACITY
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.message import GRAPH, Message


class Graph(Exchanger):
    """A neighbour that is gone is left out, and nobody takes its place.

    With `send_to` the graph is directed: the node hears from `neighbours`, and sends only to `send_to`.
    """

    def __init__(
        self,
        node: Node,
        neighbours: Iterable[int],
        send_to: Iterable[int] | None = None,
        *,
        channel: str = GRAPH,
    ) -> None:
        self.neighbours = _other_clients(node, neighbours)
        super().__init__(node, channel, [(neighbour,) for neighbour in self.neighbours])
        if send_to is not None:
            self._targets = _other_clients(node, send_to)
            # A sender is held back only by way of a cycle, and so may be as many steps ahead as that is long.
            self._channel.capacity = max(min(node.clients, DIRECT_CAPACITY), EXCHANGE_CAPACITY)
        self._connect()

    def restrict(self, neighbours: Iterable[int], send_to: Iterable[int]) -> None:
        """From the next exchange on, a directed graph uses only these of its edges."""
        sources, targets = _other_clients(self.node, neighbours), _other_clients(self.node, send_to)
        if self._targets is None or not (
            set(sources) <= set(self.neighbours) and set(targets) <= set(self._owed)
        ):
            raise ValueError("`restrict` takes some of a directed graph's own `neighbours` and `send_to`")
        self._sides, self._targets = [(source,) for source in sources], targets

    async def exchange(self, weights: Vector, **extra: Any) -> dict[int, Message]:
        """Send `weights` and any `extra` numbers, bytes or arrays. Returns what each neighbour sent."""
        heard = await self._exchange_weights(weights, extra)
        return {peer: message for (peer,), message in zip(self._sides, heard, strict=True) if message}


def _other_clients(node: Node, given: Iterable[int]) -> list[int]:
    clients = sorted({int(client) for client in given} - {node.index})
    if unknown := [client for client in clients if not 0 <= client < node.clients]:
        raise ValueError(f"there is no client {unknown[0]}; they count from 0 to {node.clients - 1}")
    return clients
