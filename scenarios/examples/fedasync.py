"""FedAsync (Xie et al., 2019): the server mixes in each model as it comes, and less of a stale one."""

from firma_net import JointOptions, Node


class FedAsyncOptions(JointOptions):
    topology, shares_head = "star", True
    mixing: float = 0.6


async def fedasync(node: Node, options: FedAsyncOptions) -> None:
    if node.is_server:
        version = 0
        for client in range(node.clients):
            await node.send(client, node.shared, version=version)
        while True:  # until the scenario's duration is over
            message = await node.receive()
            staleness, version = version - message["version"], version + 1
            share = options.mixing / (1 + staleness) ** 0.5
            node.shared = (1 - share) * node.shared + share * message["weights"]
            node.record(staleness=staleness)
            await node.send(message.sender, node.shared, version=version)
    while True:
        message = await node.receive()
        node.shared = message["weights"]
        await node.train(options.training)
        await node.send(node.server, node.shared, version=message["version"])
