"""FedBuff (Nguyen et al., 2022): the server steps after every `buffer` replies, and waits for nobody."""

import math

from pydantic import Field

from firma_net.actors.node import Node
from firma_net.actors.validator import MAX_SAMPLES, MessageSchema, is_whole
from firma_net.protocols.options import JointOptions, ShareOptions
from firma_net.protocols.server_optimizer import ServerOptimizer, ServerOptions, weighted_sum
from firma_net.settings import Count
from firma_net.wire.message import DIRECT, UPDATE, WEIGHTS, Message


class FedBuffOptions(ShareOptions, ServerOptions, JointOptions):
    shares_head = asynchronous = scales = True

    buffer: Count | None = Field(
        None, ge=1, le=100_000, description="Replies to a step; by default half the clients, and 10 at most."
    )
    concurrency: Count | None = Field(None, ge=1, description="Clients that train at once; by default all.")

    def buffer_size(self, clients: int) -> int:
        return self.buffer or min(max(clients // 2, 1), 10)

    def replies_a_round(self, clients: int) -> int:
        """One for each client, rounded up to whole steps, so that a round trains as much as FedAvg's."""
        return math.ceil(clients / self.buffer_size(clients)) * self.buffer_size(clients)

    def default_server_rate(self, clients: int) -> float:
        """Stale steps overshoot, so the rate falls with the staleness that is to be expected."""
        staleness = (min(self.concurrency or clients, clients) - 1) / self.buffer_size(clients)
        return super().default_server_rate(clients) / math.sqrt(1 + 1.5 * staleness)

    def planned_messages(self, clients: int, rounds: int) -> int:
        return 2 * self.replies_a_round(clients) * rounds

    def active_share(self, clients: int) -> float:
        return min((self.concurrency or clients) / clients, 1.0)

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({DIRECT: {"version": lambda version: is_whole(version, 0, MAX_SAMPLES)}})


async def fedbuff(node: Node, options: FedBuffOptions) -> None:
    if not node.is_server:
        while True:
            request = await node.receive()
            if WEIGHTS in request.fields:
                node.shared = request[WEIGHTS]
                outcome = await node.train(options.training)
                change = {} if outcome.diverged else {UPDATE: node.shared - request[WEIGHTS]}
                await node.send(node.server, version=request["version"], **change)
    server = _Server(node, options)
    while not node.total_rounds:  # until the duration is over
        await server.step()
    async for _ in node.rounds():
        for _ in range(options.replies_a_round(node.clients) // server.buffer_size):
            await server.step()


class _Server:
    def __init__(self, node: Node, options: FedBuffOptions) -> None:
        self._node, self._optimizer = node, ServerOptimizer(node, options)
        self.buffer_size = options.buffer_size(node.clients)
        self._concurrency = options.concurrency or node.clients
        self._idle, self._training = list(range(node.clients)), set[int]()
        self._random = node.random("fedbuff")

    async def step(self) -> None:
        """The mean is over the buffer's size, as in the paper, so stale replies also shorten the step."""
        node, replies = self._node, list[Message]()
        while len(replies) < self.buffer_size and not node.overdue:
            while (client := self._take_idle_client()) is not None:
                await node.send(client, node.shared, version=self._optimizer.steps)
            reply = await node.receive(unless=lambda: node.overdue or self._has_room())
            if reply and reply.sender in self._training:
                self._training.remove(reply.sender)
                self._idle.append(reply.sender)
                replies.append(reply)
        if replies := [reply for reply in replies if UPDATE in reply.fields]:
            staleness = [max(self._optimizer.steps - reply["version"], 0) for reply in replies]
            node.record(staleness=sum(staleness) / len(staleness))
            self._optimizer.step(
                weighted_sum(replies, [(1 + age) ** -0.5 / len(replies) for age in staleness])
            )

    def _has_room(self) -> bool:
        """A client that is gone holds no place. Its reply still counts if it comes back."""
        present = self._node.is_present
        if not any(map(present, self._idle)):
            return False
        return (
            len(self._training) < self._concurrency or sum(map(present, self._training)) < self._concurrency
        )

    def _take_idle_client(self) -> int | None:
        if not self._has_room():
            return None
        while not self._node.is_present(self._idle[place := int(self._random.integers(len(self._idle)))]):
            pass
        self._training.add(client := self._idle.pop(place))
        return client
