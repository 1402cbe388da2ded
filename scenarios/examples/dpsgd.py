"""D-PSGD (Lian et al., 2017): train, then average with your neighbours on any graph."""

from pydantic import Field

from firma_net import Graph, JointOptions, Node


class DpsgdOptions(JointOptions):  # brings epochs, optimizer, learning_rate and momentum
    shares_head = True  # without this line, only the extractor is shared

    edges: list[tuple[int, int]] = Field(min_length=1, description="Pairs of clients, counted from 0.")


async def dpsgd(node: Node, options: DpsgdOptions) -> None:
    graph = Graph(node, [a + b - node.index for a, b in options.edges if node.index in (a, b)])
    degree = len(graph.neighbours)
    async for _ in node.rounds():
        await node.train(options.training)
        heard = await graph.exchange(node.shared, degree=degree)
        mixed = node.shared
        for message in heard.values():  # Metropolis weights; an absent neighbour's share stays here
            mixed = mixed + (message["weights"] - node.shared) / (1 + max(degree, message["degree"]))
        node.shared = mixed
