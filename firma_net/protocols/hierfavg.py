"""HierFAVG (Liu et al., 2020): one client in each region averages it, and the server averages the regions.

A region's aggregator is its first client that the server can reach. A request carries weights and a ticket,
and its reply a change and the same ticket.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from pydantic import Field

from firma_net.actors.node import Node
from firma_net.actors.validator import MessageSchema, is_whole
from firma_net.learning.trainer import Vector
from firma_net.protocols.options import Epochs, JointOptions, ShareOptions
from firma_net.protocols.server_optimizer import ServerOptimizer, ServerOptions, mean_by_samples
from firma_net.wire.message import DIRECT, UPDATE, WEIGHTS, Message


class HierFavgOptions(ShareOptions, ServerOptions, JointOptions):
    shares_head = lock_step = relays = True

    region_rounds: Epochs = Field(
        1, description="κ₂: trainings and regional means for each mean of the server."
    )

    def planned_messages(self, clients: int, rounds: int) -> int:
        return 2 * clients * self.region_rounds * rounds

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({DIRECT: dict.fromkeys(("ticket", "samples"), lambda n: is_whole(n, 0, 2**53))})


async def hierfavg(node: Node, options: HierFavgOptions) -> None:
    regions, poll = defaultdict[str, list[int]](list), _Poll(node)
    for client, region in enumerate(node.regions):
        regions[region].append(client)
    if node.is_server:
        optimizer = ServerOptimizer(node, options)
        async for _ in node.rounds():
            await poll.ask(list(regions.values()), node.shared)
            if replies := await poll.collect():
                optimizer.step(mean_by_samples(replies))
        return
    others = [[client] for client in regions[node.regions[node.index]] if client != node.index]
    while True:
        request = await node.receive()
        if WEIGHTS not in request.fields:  # a reply that came too late
            continue
        model, samples = request[WEIGHTS], 0.0
        aggregates = request.sender == node.server
        for _ in range(options.region_rounds if aggregates else 1) if request.round >= node.round else ():
            await poll.ask(others if aggregates else [], model)
            node.shared = model
            outcome = await node.train(options.training)
            own = Message(UPDATE, 0, 0, {UPDATE: node.shared - model, "samples": node.samples})
            replies = await poll.collect(options.deadline and options.deadline / 2 / options.region_rounds)
            if replies := replies + ([] if outcome.diverged else [own]):
                model, samples = model + mean_by_samples(replies), sum(r["samples"] for r in replies)
        await _reply(node, request, model - request[WEIGHTS] if samples else None, samples)


async def _reply(node: Node, request: Message, change: Vector | None, samples: float) -> None:
    fields = {} if change is None else {UPDATE: change}
    await node.send(request.sender, ticket=request["ticket"], samples=samples, **fields)


class _Poll:
    """Gets one reply from each group of clients, by asking the first of them that is there."""

    def __init__(self, node: Node) -> None:
        # The tickets follow the clock, so that a site which was restarted does not use one twice.
        self._node, self._tickets = node, count(int(1000 * node.time))

    async def ask(self, groups: Sequence[Sequence[int]], weights: Vector) -> None:
        self._weights, self._ticket = weights, next(self._tickets)
        self._group_of = {client: number for number, group in enumerate(groups) for client in group}
        # By number: the groups that have not answered, and of those the ones with a member left to ask.
        self._unheard, self._open = dict(enumerate(groups)), dict(enumerate(groups))
        self._asked: set[int] = set()
        self._replies: dict[int, Message] = {}
        await self._ask_next()

    async def collect(self, seconds: float | None = None) -> list[Message]:
        """A server that can reach nobody stands still. An aggregator goes on alone."""
        node = self._node

        def is_done() -> bool:
            awaits_some = any(node.is_present(client) for group in self._unheard.values() for client in group)
            return node.overdue or (not awaits_some and (bool(self._replies) or not node.is_server))

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_done():
                    await self._ask_next()
                    message = await node.receive(lambda: is_done() or self._to_ask())
                    if message and WEIGHTS in message.fields:  # two aggregators must not wait for each other
                        await _reply(node, message, None, 0)
                    elif message and message["ticket"] == self._ticket:
                        self._take(message)
        replies = [reply for _, reply in sorted(self._replies.items())]
        return [reply for reply in replies if UPDATE in reply.fields and reply["samples"]]

    def _take(self, reply: Message) -> None:
        """Not if a stand-in has answered for its group, which would then count twice."""
        if (number := self._group_of.get(reply.sender)) in self._unheard:
            self._replies[reply.sender] = reply
            del self._unheard[number]
            self._open.pop(number, None)

    def _to_ask(self) -> list[int]:
        firsts = (next(filter(self._node.is_present, group), None) for group in self._open.values())
        return [client for client in firsts if client is not None and client not in self._asked]

    async def _ask_next(self) -> None:
        for client in self._to_ask():
            self._asked.add(client)
            if self._asked.issuperset(self._open[self._group_of[client]]):
                del self._open[self._group_of[client]]
            await self._node.send(client, self._weights, ticket=self._ticket, samples=0)
