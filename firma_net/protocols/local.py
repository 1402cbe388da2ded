"""No exchange at all: what every protocol has to beat."""

from firma_net.actors.node import Node
from firma_net.protocols.options import JointOptions, Optimizer


class LocalOptions(JointOptions):
    topology, lock_step = "none", True

    optimizer: Optimizer = "adam"

    def planned_messages(self, clients: int, rounds: int) -> int:
        return 0


async def local(node: Node, options: LocalOptions) -> None:
    async for _ in node.rounds():
        await node.train(options.training)
