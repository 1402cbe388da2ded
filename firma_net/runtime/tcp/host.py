"""The real machine under a node. Work takes the time that it takes."""

import asyncio

from firma_net.learning.trainer import Part, Trained, Trainer, Training, Weights
from firma_net.results.events import ComputeBegan, ComputeEnded
from firma_net.runtime.tcp.endpoint import Endpoint


class TcpHost:
    def __init__(self, trainer: Trainer, endpoint: Endpoint) -> None:
        self._trainer, self._endpoint, self._node = trainer, endpoint, endpoint.node
        self.emit, self.now = endpoint.emit, endpoint.now
        self.computing = False

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained:
        await self.compute(0, round)
        self.computing = True
        self.emit(ComputeBegan(self.now(), self._node, round))
        try:
            trained = await asyncio.wrap_future(
                self._trainer.train(self._node, weights, training, round, repeat)
            )
        finally:
            self.computing = False
            self.emit(ComputeEnded(self.now(), self._node))
        await self.compute(0, round)
        return trained

    async def compute(self, operations: float, round: int) -> None:
        """The work itself takes its real time. An offline node stands still here."""
        await self._endpoint.until(lambda: self._endpoint.online)

    def forget(self, part: Part) -> None:
        self._trainer.forget(self._node, part)

    def set_online(self, online: bool) -> None:
        """A real training cannot pause, so its result waits in `compute`."""
