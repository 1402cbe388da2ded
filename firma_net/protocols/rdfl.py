"""RDFL as the FIRMA paper simplifies it: the whole model, blended evenly with both neighbours'."""

from firma_net.actors.node import Node
from firma_net.actors.ring import Ring
from firma_net.protocols.mixing import UNIFORM, blend
from firma_net.protocols.options import JointOptions, Retention


class RdflOptions(JointOptions):
    topology, shares_head, lock_step = "ring", True, True

    retention: Retention = 0.5


async def rdfl(node: Node, options: RdflOptions) -> None:
    ring = Ring(node)
    async for _ in node.rounds():
        await node.train(options.training)
        left, right = await ring.exchange(node.shared)
        node.shared = blend(node.shared, left, right, options.retention, UNIFORM)
