"""FedRep with no server: a butterfly all-reduce takes the mean, in one bit a value with error feedback."""

from firma_net.actors.butterfly import STEPS, Butterfly, messages_a_round
from firma_net.actors.node import Node
from firma_net.actors.validator import MessageSchema
from firma_net.protocols.options import Coding, ShareOptions, TwoPhaseOptions
from firma_net.wire.codecs import CodecSettings
from firma_net.wire.message import EMPTY, SLICE


class ButterflyOptions(ShareOptions, TwoPhaseOptions):
    lock_step = True

    codec: Coding = CodecSettings(kind="sign")

    def planned_messages(self, clients: int, rounds: int) -> int:
        return rounds * messages_a_round(clients)

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        return MessageSchema({SLICE: {}, EMPTY: {}}, steps=STEPS)


async def butterfly(node: Node, options: ButterflyOptions) -> None:
    group = Butterfly(node)
    async for _ in node.rounds():
        start, samples = node.shared, 0
        # A client that was left behind has old weights. It takes the others' mean before it trains again.
        if not group.is_behind and not (await node.train(options.training)).diverged:
            samples = node.samples
        node.shared = await group.average(start, node.shared, samples)
