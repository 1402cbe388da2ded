"""The simulated machine under a node. Training is real, and its duration is operations ÷ speed.

A job goes to the workers at once, and its answer is taken when the clock gets there. So clients that overlap
in simulated time train side by side, and the host's own speed never reaches a result.
"""

import asyncio

from firma_net.learning.trainer import ModelProfile, Part, Trained, Trainer, Training, Weights
from firma_net.network.clock import Clock, Timer
from firma_net.results.events import ComputeBegan, ComputeEnded, Emit


class SimHost:
    def __init__(
        self,
        node: int,
        *,
        speed: float,
        samples: int,
        profile: ModelProfile,
        trainer: Trainer,
        clock: Clock,
        emit: Emit,
    ) -> None:
        self._node, self._speed, self._samples, self._profile = node, speed, samples, profile
        self._trainer, self._clock, self.emit = trainer, clock, emit
        self._online = True
        self._work: asyncio.Future[None] | None = None
        self._timer: Timer | None = None

    def now(self) -> float:
        return self._clock.now

    @property
    def computing(self) -> bool:
        return self._work is not None

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained:
        job = self._trainer.train(self._node, weights, training, round, repeat)
        await self.compute(self._profile.operations(training, self._samples), round)
        return job.result()

    async def compute(self, operations: float, round: int) -> None:
        while self._work:  # another task of this node's has the processor
            await asyncio.wait([self._work])
        self._work = asyncio.Future()
        self._round, self._seconds_left = round, operations / self._speed
        if self._online:
            self._resume()
        try:
            await self._work
        finally:
            self._work = None
            self._suspend()

    def set_online(self, online: bool) -> None:
        self._online = online
        if not online:
            self._suspend()
        elif self._work:
            self._resume()

    def _resume(self) -> None:
        self._since = self._clock.now
        self.emit(ComputeBegan(self._since, self._node, self._round))
        self._timer = self._clock.call_later(max(self._seconds_left, 0), self._finish)

    def _finish(self, _: Timer) -> None:
        if self._work and not self._work.done():
            self._work.set_result(None)

    def _suspend(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, now = None, self._clock.now
            self._seconds_left -= now - self._since
            self.emit(ComputeEnded(now, self._node))

    def forget(self, part: Part) -> None:
        self._trainer.forget(self._node, part)
