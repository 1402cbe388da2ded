"""RDFL as the FIRMA paper simplifies it: the whole model, blended evenly with both neighbours'."""

from firma_net.actors.config import RunConfig
from firma_net.actors.node import Node
from firma_net.actors.ring import Ring
from firma_net.actors.validator import MessageSchema
from firma_net.protocols.mixing import UNIFORM, Mixing, blend, compare_weights
from firma_net.protocols.options import JointOptions, Retention, RingOptions, ShareOptions
from firma_net.wire.message import WEIGHTS


class RdflOptions(ShareOptions, RingOptions, JointOptions):
    shares_head = lock_step = scales = True

    retention: Retention = 0.5

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({WEIGHTS: {}})

    def mixing_rounds(self, config: RunConfig) -> list[Mixing]:
        return compare_weights(config.clients, {1: self.retention}, 1, UNIFORM)


async def rdfl(node: Node, options: RdflOptions) -> None:
    ring = Ring(node)
    async for _ in node.rounds():
        await node.train(options.training)
        left, right = await ring.exchange(node.shared)
        node.shared = blend(node.shared, left, right, options.retention, UNIFORM)
