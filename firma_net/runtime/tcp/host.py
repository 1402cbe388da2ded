"""The real machine under a node. Work takes what it takes, and all that happens is reported."""

import asyncio

from firma_net.learning.trainer import Part, Trained, Trainer, Training, Weights
from firma_net.runtime.tcp.transport import TcpTransport


class RealHost:
    def __init__(self, node: int, has_data: bool, trainer: Trainer, transport: TcpTransport) -> None:
        self._node, self._has_data, self._trainer, self._transport = node, has_data, trainer, transport
        self._report = transport.report
        self._training = False

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained:
        if not self._has_data:
            raise ValueError("the server has no data to train on")
        await self.compute(0, round)
        self._training = True
        self._report("computing", round)
        try:
            trained = await asyncio.wrap_future(
                self._trainer.train(self._node, weights, training, round, repeat)
            )
        finally:
            self._training = False
            self._report("computed")
        await self.compute(0, round)
        self._report("trained", round, trained.diverged, trained.weights.private)
        return trained

    async def compute(self, operations: float, round: int) -> None:
        """The work itself takes its real time. An offline node stands still here."""
        await self._transport.until(lambda: self._transport.online)

    def forget(self, part: Part) -> None:
        self._trainer.forget(self._node, part)

    def round_ended(self, round: int, weights: Weights, phase: str, participants: list[int]) -> None:
        self._report("round_ended", round, phase, participants, weights.shared, weights.private)

    def rounds_skipped(self, last: int, weights: Weights | None) -> None:
        self._report("rounds_skipped", last, *((weights.shared, weights.private) if weights else ()))

    def deadline_passed(self) -> bool:
        if self._training and self._transport.online:
            self._report("late")
        return self._training

    def set_isolated(self, isolated: bool) -> None:
        self._report("isolated", isolated)

    def order_adopted(self, order: list[int]) -> None:
        self._report("order", order)
