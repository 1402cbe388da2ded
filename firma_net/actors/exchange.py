"""Exchanges between equals, which go on when peers fail and need no coordinator.

- An exchange is stamped (round, step). A node writes to the nearest peer on each side that is not gone, and
  waits for all of them. It chooses again whenever there is news.
- Whoever asks is answered, once the node has reached their step, with its latest offer, even while it trains.
- A peer's value for a later step will do. Waits then point only at nodes that are behind, and form no cycle.
- A node whose peers are all gone stands still until one is back, or until the round's deadline.
- Only a node that was itself offline or cut off catches up: it joins the later round of a peer that it waits
  for, with that peer's weights. Any other blends what it gets and trains every round.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from firma_net.actors.mailbox import NEVER, PeerQueue
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.message import WEIGHTS, Fields, Message

Heard = list[Message | None]  # a value from each side
# What to tell a peer, given its number and its side (None if it only asked): a kind, and fields.
Offer = Callable[[int, int | None], tuple[str, Fields]]


class Exchanger:
    """Each side is a sequence of places in `order`, nearest first."""

    def __init__(self, node: Node, channel: str, sides: Sequence[Sequence[int]]) -> None:
        if node.is_server:
            raise ValueError(f"the server cannot be in a {type(self).__name__}; make one only for clients")
        self.node, self._context, self._sides = node, node.context, sides
        self.order: Sequence[int] = range(node.clients)
        self._mailbox, self._rounds = node.context.mailbox, node.context.rounds
        self._channel = node.context.open_channel(channel)
        self._channel.observer = self._answer
        self._targets: Collection[int] | None = None  # of a directed graph, whose nodes push and never ask
        self._owed: dict[int, tuple[int, int]] = {}  # for each such target, the latest step that it needs
        self._stamp = NEVER
        self._offer: Offer | Message
        self._metadata = b""
        self._future: asyncio.Future[Heard] = asyncio.Future()  # of the latest exchange
        self._future.cancel()

    def _connect(self) -> None:
        """Dial the nearest peers now, so that the handshakes pass while the node trains."""
        for places in filter(None, self._sides):
            self._channel.queue(self.order[places[0]]).peer.is_source = True
        for target in self._targets or ():
            self._channel.queue(target)
            self._owed[target] = NEVER

    async def _exchange_weights(self, weights: Vector, extra: Fields) -> Heard:
        fields = self._context.checked_fields({WEIGHTS: weights, **extra})
        if self._context.config.coding_operations:
            copies = (
                min(len(self._sides), self.node.clients - 1) if self._targets is None else len(self._targets)
            )
            await self.charge_coding(weights.size * copies)
        heard = await self.step(Message(WEIGHTS, 0, 0, fields, self._targets is None))
        for side, message in enumerate(heard):
            if message and message.kind != WEIGHTS:
                heard[side] = None
        return heard

    async def charge_coding(self, values: int) -> None:
        if not self._round_is_over():
            await self._context.charge_coding(values)

    def step(self, offer: Offer | Message) -> Awaitable[Heard]:
        """One exchange: the same message for every peer, or one made for each."""
        if not self._future.done():
            raise ValueError("an exchange is under way on this channel already; wait for it to end")
        if self._round_is_over():
            return self._mailbox.until(lambda: [None] * len(self._sides))
        round = self._rounds.current
        skipped = round > max(self._stamp[0], 0) + 1
        if round == self._stamp[0]:
            self._stamp = round, self._stamp[1] + 1
        else:
            self._stamp = round, 0
            self._begin_round()
        if self._targets is not None:  # the targets of skipped rounds must not wait for ever
            self._owed |= dict.fromkeys(self._owed if skipped else self._targets, self._stamp)
        if isinstance(offer, Message):
            offer.round, offer.step = self._stamp
            offer.metadata, offer.channel = self._metadata, self._channel.name
        self._offer = offer
        self._rounds.note_exchange()
        self._future = self._mailbox.until(self._collect)
        return self._future

    def _round_is_over(self) -> bool:
        """Past the deadline, a node still makes the round's first exchange, with whatever has arrived."""
        rounds = self._rounds
        return rounds.catching_up or (rounds.overdue and self._stamp[0] == rounds.current)

    def _begin_round(self) -> None:
        """Called before each round's first exchange."""

    def _collect(self) -> Heard | None:
        channel, rounds, stamp = self._channel, self._rounds, self._stamp
        queues, order = channel.queues, self.order
        heard: Heard = []
        complete, too_late, silence = True, False, False
        for target in self._owed:
            self._push(channel.queue(target))
        for side, places in enumerate(self._sides):
            value = None
            for place in places:
                queue = queues.get(order[place]) or channel.queue(order[place])
                queue.peer.is_source = True
                for message in queue.inbox:
                    if (message.round, message.step) >= stamp:
                        if message.round > stamp[0] and rounds.may_catch_up:
                            return self._catch_up(queue)
                        value = message
                        break
                if not queue.peer.gone:
                    if queue.asked != stamp and self._targets is None:
                        queue.asked = stamp
                        self._tell(queue, side)
                    complete = complete and value is not None
                    break
                if value:  # what a peer delivered before it went still counts
                    break
                if queue.peer.departed and (rounds.may_catch_up or stamp[0] == rounds.last):
                    too_late = True  # those behind it are finishing too: do not call on them one by one
                    break
                silence = silence or not queue.peer.departed
            heard.append(value)
        for queue in queues.values():
            if queue.told < queue.request <= stamp:
                self._tell(queue, None)
        isolated = silence and complete and not too_late and not any(heard) and self._stands_still()
        if isolated != rounds.isolated:
            rounds.set_isolated(isolated)
        if (complete and not isolated) or rounds.overdue:
            if too_late and rounds.may_catch_up and not any(heard):
                rounds.catch_up(rounds.last + 1, None)
            return self._end_step(heard)
        return None

    def _stands_still(self) -> bool:
        """A star's client has its server to go on with. A deadline cannot end the set-up, so that goes on."""
        context = self._context
        if any(peer.is_source and not peer.gone for peer in self._mailbox.peers.values()):
            return False  # another step will bring it a value
        return not context.is_star_client and not (context.config.deadline and self._stamp[0] == 0)

    def _end_step(self, heard: Heard) -> Heard:
        self._rounds.note_heard([message.sender for message in heard if message])
        for queue in self._channel.queues.values():
            inbox = queue.inbox
            while inbox and (inbox[0].round, inbox[0].step) <= self._stamp:  # it is of no more use
                del inbox[0]
        return heard

    def _answer(self, queue: PeerQueue) -> None:
        # During an exchange `_collect` answers, after it has written to the peers that it waits for.
        if not self._future.done():
            return
        if queue.peer.index in self._owed:
            self._push(queue)
        elif queue.told < queue.request <= self._stamp:
            self._tell(queue, None)

    def _push(self, queue: PeerQueue) -> None:
        if queue.told < self._owed[queue.peer.index] and not queue.peer.gone:
            self._tell(queue, None)

    def _tell(self, queue: PeerQueue, side: int | None) -> None:
        offer = self._offer
        if not isinstance(offer, Message):
            kind, fields = offer(queue.peer.index, side)
            offer = Message(kind, *self._stamp, fields, side is not None, self._metadata, self._channel.name)
            offer.fine = fields.pop("fine", False)
        elif side is None and offer.asks:
            offer = Message(offer.kind, *self._stamp, offer.fields, False, self._metadata, self._channel.name)
        self._mailbox.send(queue, offer)

    def _catch_up(self, queue: PeerQueue) -> Heard:
        """Follow a peer that has gone on to a later round without this node, as one in lock-step cannot."""
        rounds, newest = self._rounds, queue.inbox[-1]
        rounds.set_isolated(False)
        round = rounds.last + 1 if queue.peer.departed else newest.round
        rounds.catch_up(round, newest[WEIGHTS] if newest.kind == WEIGHTS else None)
        return self._end_step([None] * len(self._sides))
