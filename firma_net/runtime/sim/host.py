"""The simulated machine under a node. Training is real, and its duration is operations ÷ speed.

A job goes to the workers at once, and its answer is taken when the clock gets there. So clients that overlap
in simulated time train side by side, and the host's own speed never reaches a result.
"""

import asyncio

from firma_net.learning.trainer import ModelProfile, Part, Trained, Trainer, Training, Weights
from firma_net.network.clock import Clock, Timer
from firma_net.results.recorder import Recorder
from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.presence import Presence


class SimulatedHost:
    def __init__(
        self, node: int, speed: float, samples: int, profile: ModelProfile, trainer: Trainer, evaluator: Evaluator,
        clock: Clock, recorder: Recorder, presence: Presence,
    ) -> None:  # fmt: skip
        self._node, self._speed, self._samples, self._profile = node, speed, samples, profile
        self._trainer, self._evaluator, self._clock, self._recorder = trainer, evaluator, clock, recorder
        self._presence, self._online = presence, True
        self._work: asyncio.Future[None] | None = None
        self._timer: Timer | None = None

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained:
        if not self._samples:
            raise ValueError("the server has no data to train on")
        job = self._trainer.train(self._node, weights, training, round, repeat)
        await self.compute(self._profile.operations(training, self._samples), round)
        trained = job.result()
        self._evaluator.note_head(self._node, trained.weights.private)
        self._recorder.trained(self._node, round, trained.diverged)
        return trained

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
        self._recorder.compute_began(self._node, self._since)
        self._timer = self._clock.call_later(max(self._seconds_left, 0), self._finish)

    def _finish(self, _: Timer) -> None:
        if self._work and not self._work.done():
            self._work.set_result(None)

    def _suspend(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, now = None, self._clock.now
            self._seconds_left -= now - self._since
            self._recorder.compute_ended(self._node, self._round, self._since, now)

    def forget(self, part: Part) -> None:
        self._trainer.forget(self._node, part)

    def round_ended(self, round: int, weights: Weights, phase: str, participants: list[int]) -> None:
        tracker, now = self._recorder.tracker, self._clock.now
        self._recorder.now = now
        if self._samples:
            score = self._evaluator.score(
                self._node, weights, final=round == self._recorder.info.planned_rounds
            )
            tracker.client_ended(self._node, round, now, phase, bool(participants), score)
        else:
            tracker.server_ended(round, now, participants, self._evaluator.score_all(weights))

    def rounds_skipped(self, last: int, weights: Weights | None) -> None:
        score = self._evaluator.score(self._node, weights) if weights else None
        self._recorder.tracker.client_passed(self._node, last, score)

    def deadline_passed(self) -> bool:
        late = self._work is not None and self._samples > 0
        if late and self._online:
            self._recorder.tracker.set_late(self._node)
        return late

    def set_isolated(self, isolated: bool) -> None:
        self._presence.set_isolated(self._node, isolated)

    def order_adopted(self, order: list[int]) -> None:
        self._recorder.order = order
