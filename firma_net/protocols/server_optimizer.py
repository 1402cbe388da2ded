"""How a server turns the mean of the clients' changes into its next model."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.protocols.options import Options
from firma_net.settings import Caseless, Number
from firma_net.wire.message import UPDATE, Message

DEFAULT_RATES = {"sgd": 1.0, "nesterov": 0.7, "adam": 0.01}
MOMENTUM, SQUARES_DECAY, EPSILON = 0.9, 0.99, 0.001


class ServerOptions(Options):
    topology = "star"

    server_optimizer: Annotated[Literal["sgd", "nesterov", "adam"], Caseless] = Field(
        "sgd",
        description="The server's step along the mean change: sgd, nesterov (DiLoCo) or adam (FedAdam).",
    )
    server_learning_rate: Annotated[Number, Field(gt=0)] | None = Field(
        None,
        description="Its rate: by default 1 for sgd, 0.7 for nesterov, 0.01 for adam, and less in fedbuff.",
    )

    def default_server_rate(self, clients: int) -> float:
        return DEFAULT_RATES[self.server_optimizer]


def weighted_sum(replies: Sequence[Message], weights: Sequence[float]) -> Vector:
    """Of the replies' changes. There must be at least one."""
    total: Vector = replies[0][UPDATE] * weights[0]
    for reply, weight in zip(replies[1:], weights[1:], strict=True):
        total += reply[UPDATE] * weight
    return total


def mean_by_samples(replies: Sequence[Message]) -> Vector:
    samples = sum(reply["samples"] for reply in replies)
    return weighted_sum(replies, [reply["samples"] / samples for reply in replies])


class ServerOptimizer:
    """It takes minus the mean change as a gradient. Buffers, such as BatchNorm's, are only averaged."""

    def __init__(self, node: Node, options: ServerOptions) -> None:
        self._node, self._kind = node, options.server_optimizer
        self._rate = options.server_learning_rate or options.default_server_rate(node.clients)
        self._momentum: Any = 0.0
        self._squares: Any = 0.0
        self.steps = 0

    def step(self, change: Vector) -> None:
        self.steps += 1
        if self._kind == "adam":
            self._momentum = change * (1 - MOMENTUM) + self._momentum * MOMENTUM
            self._squares = change * change * (1 - SQUARES_DECAY) + self._squares * SQUARES_DECAY
            # The bias correction counts from 2, as Flower's does.
            unbias = math.sqrt(1 - SQUARES_DECAY ** (self.steps + 1)) / (1 - MOMENTUM ** (self.steps + 1))
            step = self._momentum / (np.sqrt(self._squares) + EPSILON) * (self._rate * unbias)
        elif self._kind == "nesterov":
            self._momentum = change + self._momentum * MOMENTUM
            step = (change + self._momentum * MOMENTUM) * self._rate
        else:
            step = change if self._rate == 1 else change * self._rate
        if step is not change and self._node.context.config.buffers:
            step = np.where(self._node.is_buffer, change, step)
        self._node.shared = self._node.shared + step
