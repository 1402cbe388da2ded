"""D-PSGD (Lian et al., 2017): train, and then average with the neighbours on a graph."""

from firma_net.actors.graph import Graph
from firma_net.actors.node import Node
from firma_net.actors.validator import MessageSchema, is_whole
from firma_net.protocols.graphs import GraphOptions, metropolis
from firma_net.protocols.options import JointOptions, ShareOptions
from firma_net.wire.message import WEIGHTS


class DpsgdOptions(ShareOptions, GraphOptions, JointOptions):
    shares_head = lock_step = True

    def planned_messages(self, clients: int, rounds: int) -> int:
        return rounds * clients * self.degree(clients)

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({WEIGHTS: {"degree": lambda degree: is_whole(degree, 1, clients)}})


async def dpsgd(node: Node, options: DpsgdOptions) -> None:
    sources = options.neighbours(node.context.config)[node.index]
    targets = options.targets(node.context.config, node.index)
    one_at_a_time = options.graph == "exponential" and node.clients > 1
    graph = Graph(node, sources, targets if one_at_a_time else None)
    degree = 1 if one_at_a_time else len(sources)
    async for round in node.rounds():
        await node.train(options.training)
        if one_at_a_time:
            hop = (round - 1) % len(sources)
            graph.restrict([sources[hop]], [targets[hop]])
        mixed = own = node.shared
        heard = await graph.exchange(own, degree=degree)
        for message in heard.values():  # an absent one's share stays here
            mixed = mixed + (message[WEIGHTS] - own) * metropolis(degree, message["degree"])
        node.shared = mixed
