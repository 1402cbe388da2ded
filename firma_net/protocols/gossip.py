"""Asynchronous gossip learning: train, push to one neighbour, and take the mean with what has arrived.

No client waits for another's training. It waits only for its own uplink, so that what it sends is fresh.
"""

from collections.abc import AsyncIterator
from itertools import count
from typing import Self

from pydantic import model_validator

from firma_net.actors.node import Node
from firma_net.actors.validator import MessageSchema
from firma_net.protocols.graphs import GraphOptions
from firma_net.protocols.options import JointOptions, ShareOptions
from firma_net.wire.message import DIRECT, WEIGHTS

PUSHES_AT_ONCE = 2  # so that one slow or silent neighbour holds nobody up


class GossipOptions(ShareOptions, GraphOptions, JointOptions):
    shares_head = asynchronous = True

    @model_validator(mode="after")
    def _has_no_deadline(self) -> Self:
        if self.deadline:
            raise ValueError("a `deadline` would do nothing, since gossip waits for nobody")
        return self

    def planned_messages(self, clients: int, rounds: int) -> int:
        return rounds * clients * min(1, clients - 1)

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({DIRECT: {WEIGHTS: lambda weights: weights is not None}})


async def gossip(node: Node, options: GossipOptions) -> None:
    neighbours = options.targets(node.context.config, node.index)
    channel, random = node.channel("gossip", latest_only=True), node.random("gossip", node.index)
    leaving: list[int] = []

    def free_neighbours() -> list[int]:
        leaving[:] = [peer for peer in leaving if node.status(peer) == "busy"]
        return [peer for peer in neighbours if len(leaving) < PUSHES_AT_ONCE and node.status(peer) == "ready"]

    def can_go_on() -> bool:
        """With every neighbour gone it stands still, unless some have finished and so will not be back."""
        states = {node.status(peer) for peer in neighbours}
        return bool(free_neighbours()) or (states <= {"gone", "finished"} and states != {"gone"})

    async for _ in _steps(node):
        await node.train(options.training)
        arrived = {}
        while message := await channel.receive(unless=can_go_on):
            arrived[message.sender] = message[WEIGHTS]
        if free := free_neighbours():
            leaving.append(free[random.integers(len(free))])
            await channel.send(leaving[-1], node.shared)
        if arrived:
            node.shared = sum((arrived[peer] for peer in sorted(arrived)), node.shared) * (
                1 / (1 + len(arrived))
            )


async def _steps(node: Node) -> AsyncIterator[int]:
    """With a duration, clients are scored by the clock. Without one, each training is a round."""
    if not node.duration:
        async for round in node.rounds():
            yield round
        return
    for step in range(node.total_rounds) if node.total_rounds else count():
        yield step
