"""Exchanges between equals, which go on when peers fail and need no coordinator.

- Everything is an exchange, stamped (round, step). A node writes to the nearest peer on each side that is not
  gone, and waits for all of them. It chooses again whenever there is news.
- Whoever asks is answered, once the node has reached their step, with its latest offer, even while it trains.
- A peer's value for a later step will do. Waits then point only at nodes that are behind, and form no cycle.
- A node whose peers are all gone stands still until one is back, or until the round's deadline.
- Only a node that was itself offline or cut off catches up: it joins the later round of a peer that it waits
  for, with that peer's weights. Any other blends what it gets and trains every round.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from firma_net.actors.mailbox import NEVER, Peer
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.message import WEIGHTS, Fields, Message

Heard = list[Message | None]  # a value from each side
# What to tell a peer, given its number and its side (None if it only asked): a kind, and fields.
Offer = Callable[[int, int | None], tuple[str, Fields]]


class Gossip:
    """Each side is a sequence of places in `order`, nearest first."""

    def __init__(self, node: Node, order: Sequence[int], sides: Sequence[Sequence[int]]) -> None:
        self.node, self.order, self._sides = node, order, sides
        self._post = node.post
        self._post.observer = self._answer
        self._stamp = NEVER
        self._offer: Offer | Message
        self._standing = b""
        self._waiting = False

    async def _exchange_weights(self, weights: Vector, extra: Fields) -> Heard:
        node = self.node
        weights = node.as_float32(weights)
        if node.terms.coding_operations:
            await self.charge_coding(weights.size * min(len(self._sides), node.clients - 1))
        heard = await self.step(Message(WEIGHTS, node.round, node.step, {WEIGHTS: weights, **extra}))
        return [message if message and message.kind == WEIGHTS else None for message in heard]

    async def charge_coding(self, values: int) -> None:
        if self.node.terms.coding_operations and not self._round_is_over():
            await self.node.compute(values * self.node.terms.coding_operations)

    def step(self, offer: Offer | Message) -> Awaitable[Heard]:
        """One exchange: the same message for every peer, or one made for each."""
        node = self.node
        if self._round_is_over():
            return self._post.until(lambda: [None] * len(self._sides))
        if node.step == 0:
            self._begin_round()
        if isinstance(offer, Message):
            offer.standing = self._standing
        self._offer, self._stamp, self._waiting = offer, (node.round, node.step), True
        node.step += 1
        return self._post.until(self._collect)

    def _round_is_over(self) -> bool:
        return self.node.catching_up or (self.node.overdue and self.node.step > 0)

    def _begin_round(self) -> None:
        """Called before each round's first exchange."""

    def _collect(self) -> Heard | None:
        post, stamp = self._post, self._stamp
        heard: Heard = []
        complete, too_late, silence = True, False, False
        for side, places in enumerate(self._sides):
            value = None
            for place in places:
                peer = post.peers.get(self.order[place]) or post.peer(self.order[place])
                for message in peer.inbox:
                    if (message.round, message.step) >= stamp:
                        value = message
                        break
                if post.was_away and value and value.round > self.node.round:
                    return self._catch_up(peer)
                if not peer.gone:
                    if peer.asked != stamp:
                        peer.asked = stamp
                        self._tell(peer, side)
                    complete = complete and value is not None
                    break
                if value:  # what a peer delivered before it went still counts
                    break
                if peer.departed and (post.was_away or self.node.round == self.node.total_rounds):
                    too_late = True  # those behind it are finishing too: do not call on them one by one
                    break
                silence = silence or not peer.departed
            heard.append(value)
        for peer in post.peers.values():
            if peer.told < peer.request <= stamp:
                self._tell(peer, None)
        isolated = silence and complete and not too_late and not any(heard)
        if isolated != self.node.isolated:
            self.node.set_isolated(isolated)
        if (complete and not isolated) or self.node.overdue:
            if too_late and post.was_away and not any(heard):
                self.node.catch_up(self.node.total_rounds + 1, None)
            return self._end_step(heard)
        return None

    def _end_step(self, heard: Heard) -> Heard:
        self._waiting = False
        if any(heard):
            self.node.participants = [self.node.index]
        for peer in self._post.peers.values():
            inbox = peer.inbox
            while inbox and (inbox[0].round, inbox[0].step) <= self._stamp:  # it is of no more use
                del inbox[0]
        return heard

    def _answer(self, peer: Peer) -> None:
        # During an exchange `_collect` answers, after it has written to the peers that it waits for.
        if not self._waiting and peer.told < peer.request <= self._stamp:
            self._tell(peer, None)

    def _tell(self, peer: Peer, side: int | None) -> None:
        offer = self._offer
        if side is None or not isinstance(offer, Message):
            kind, fields = (
                (offer.kind, offer.fields) if isinstance(offer, Message) else offer(peer.index, side)
            )
            offer = Message(kind, *self._stamp, fields, side is not None, self._standing)
        self._post.send(peer, offer)

    def _catch_up(self, peer: Peer) -> Heard:
        """Follow a peer that has gone on to a later round without this node, as one in lock-step cannot."""
        node, newest = self.node, peer.inbox[-1]
        node.set_isolated(False)
        round = node.total_rounds + 1 if peer.departed else newest.round
        node.catch_up(round, newest[WEIGHTS] if newest.kind == WEIGHTS else None)
        return self._end_step([None] * len(self._sides))


class Graph(Gossip):
    """Exchanges with a fixed set of neighbours. One that is gone is left out, and nobody takes its place."""

    def __init__(self, node: Node, neighbours: Iterable[int]) -> None:
        self.neighbours = sorted({int(neighbour) for neighbour in neighbours} - {node.index})
        if strangers := [peer for peer in self.neighbours if not 0 <= peer < node.clients]:
            raise ValueError(f"there is no client {strangers[0]}; they count from 0 to {node.clients - 1}")
        super().__init__(node, range(node.clients), [(neighbour,) for neighbour in self.neighbours])

    async def exchange(self, weights: Vector, **extra: Any) -> dict[int, Message]:
        """Send `weights` and any `extra` numbers, bytes or arrays. Returns what each neighbour sent."""
        heard = await self._exchange_weights(weights, extra)
        return {peer: message for peer, message in zip(self.neighbours, heard, strict=True) if message}
