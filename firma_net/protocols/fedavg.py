"""FedAvg, fine-tuned FedAvg and FedRep: the server sends the model, and takes the mean of what comes back."""

from pydantic import Field

from firma_net.actors.node import Node
from firma_net.actors.star import UNDONE, Star, share_of
from firma_net.actors.validator import MAX_SAMPLES, MessageSchema, is_whole
from firma_net.learning.trainer import Phase
from firma_net.protocols.options import HeadEpochs, JointOptions, LearningRate, ShareOptions, TwoPhaseOptions
from firma_net.protocols.server_optimizer import ServerOptimizer, ServerOptions, mean_by_samples
from firma_net.units import Fraction
from firma_net.wire.message import UPDATE, WEIGHTS


class _StarOptions(ServerOptions):
    lock_step = scales = True

    fraction: Fraction = Field(1.0, gt=0, description="The share of the clients in each round, rounded.")

    def planned_messages(self, clients: int, rounds: int) -> int:
        return 2 * share_of(clients, self.fraction) * rounds

    def active_share(self, clients: int) -> float:
        return self.fraction

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        reply = {"samples": lambda samples: is_whole(samples, 1, MAX_SAMPLES)}
        return MessageSchema({WEIGHTS: {}, UPDATE: reply, UNDONE: reply})

    @property
    def broadcasts_exact_model(self) -> bool:
        return self.fraction == 1 and not self.codec.build()


class FedAvgOptions(ShareOptions, _StarOptions, JointOptions):
    shares_head = True


class FineTunedOptions(_StarOptions, JointOptions):
    shares_head = True

    head_epochs: HeadEpochs = 2
    head_learning_rate: LearningRate = Field(0.001, description="Adam's step size in fitting the head.")

    @property
    def tuning(self) -> Phase:
        return Phase("head", self.head_epochs, "adam", self.head_learning_rate, lasting=False)


class FedRepOptions(ShareOptions, _StarOptions, TwoPhaseOptions):
    """FedAvg's star on the extractor alone."""


async def fedavg(node: Node, options: FedAvgOptions | FineTunedOptions | FedRepOptions) -> None:
    star = Star(node)
    if node.is_server:
        optimizer = ServerOptimizer(node, options)
        async for _ in node.rounds():
            if replies := await star.collect(node.shared, options.fraction):
                optimizer.step(mean_by_samples(replies))
    else:
        async for model in star.models():
            node.shared = model
            await node.train(options.training)
            update, node.shared = node.shared - model, model  # all clients then hold one copy between them
            await star.reply(update, samples=node.samples)
            del update
