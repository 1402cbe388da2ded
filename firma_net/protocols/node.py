"""All that a protocol can see: its own node. The head and the data stay behind `train`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from firma_net.learning.trainer import Part, Trained, Training, Vector, Weights
from firma_net.protocols.post import Post
from firma_net.streams import stream


class Host(Protocol):
    """The machine under a node: it trains, takes time, and keeps the record."""

    async def train(self, weights: Weights, training: Training, round: int) -> Trained: ...

    async def compute(self, operations: float, round: int) -> None: ...

    def forget(self, part: Part) -> None: ...

    def round_ended(self, round: int, weights: Weights, phase: str, participants: int) -> None: ...

    def rounds_skipped(self, last: int, weights: Weights | None) -> None: ...

    def deadline_passed(self) -> bool:
        """The round's deadline is here. True if the node is still computing, and so late."""

    def order_adopted(self, order: list[int]) -> None: ...


@dataclass(frozen=True)
class Terms:
    """What all nodes of a run agree on beforehand."""

    clients: int
    rounds: int
    seed: int
    deadline: float | None
    coding_operations: float  # for each value that is sent


@dataclass(slots=True)
class Outcome:
    """What a training gave."""

    accuracy: float  # on the client's own training data, if the training measured it
    diverged: bool  # it left non-finite weights, and was undone


class Node:
    """A client, numbered from 0, or a star's server, whose number is `clients`."""

    def __init__(
        self,
        index: int,
        terms: Terms,
        class_counts: NDArray[np.int64],
        weights: Weights,
        host: Host,
        post: Post,
    ) -> None:
        self.index = index
        self.clients, self.total_rounds = terms.clients, terms.rounds
        self.is_server = index == terms.clients
        self.class_counts = class_counts  # of its own training data
        self.samples = int(class_counts.sum())
        self.round = 0  # from 1; 0 before the first
        self.phase = ""  # a name for this round in the record
        # For `Ring`, `Graph` and `Star`.
        self.post, self.terms, self.host = post, terms, host
        self.step = self.participants = 0
        self.overdue = self.catching_up = False
        self.next_round = 1
        self._shared, self._private = weights.shared, weights.private
        self._taken: Vector | None = None
        self._training = False

    @property
    def shared(self) -> Vector:
        """The weights that may leave this node, as one read-only vector. Assign to it to change them."""
        return self._shared

    @shared.setter
    def shared(self, value: Vector) -> None:
        if value is self._shared and not isinstance(value, np.ndarray):  # a blank, which stays as it is
            return
        if value.shape != self._shared.shape:
            raise ValueError(f"the shared weights have shape {self._shared.shape}, not {value.shape}")
        if isinstance(value, np.ndarray):  # messages and scores that are under way may hold them
            value = value.astype(np.float32, copy=False).view()
            value.flags.writeable = False
        self._shared = value if value.dtype == self._shared.dtype else value.astype(np.float32)

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A stream that follows from the seed and `purpose`. All nodes get the same for one purpose."""
        return stream(self.terms.seed, "protocol", *purpose)

    async def train(self, training: Training) -> Outcome:
        if self._training:
            raise ValueError("this node is training already; wait for that to end")
        self._training = True
        try:
            trained = await self.host.train(Weights(self._shared, self._private), training, self.round)
        finally:
            self._training = False
        self.shared, self._private = trained.weights.shared, trained.weights.private
        return Outcome(trained.accuracy, trained.diverged)

    async def compute(self, operations: float) -> None:
        """Spend the simulated time that this node needs for so many operations."""
        await self.host.compute(operations, self.round)

    async def rounds(self) -> AsyncIterator[int]:
        """The rounds that this node takes part in. It is scored on what it holds at the end of each."""
        loop, deadline = asyncio.get_running_loop(), self.terms.deadline
        while self._skip_missed_rounds() <= self.total_rounds:
            self.round, self.step, self.phase, self.overdue = self.next_round, 0, "", False
            self.next_round, self.participants = self.round + 1, 0
            timer = None if deadline is None else loop.call_later(deadline, self._pass_deadline)
            yield self.round
            if timer:
                timer.cancel()
            if not self.catching_up:
                weights = Weights(self._shared, self._private)
                # A client takes part if it heard from a peer, or had nobody to hear from.
                unasked = not self.is_server and (not self.step or self.clients == 1)
                self.host.round_ended(self.round, weights, self.phase, self.participants or int(unasked))

    def catch_up(self, round: int, shared: Vector | None) -> None:
        """Leave this round unfinished, and go on with `round` from a peer's weights."""
        # A node that resumes from a checkpoint may have finished that round already.
        self.catching_up, self.next_round, self._taken = True, max(round, self.next_round), shared

    def _skip_missed_rounds(self) -> int:
        if self.catching_up:
            weights = None
            if self._taken is not None:
                self.shared, weights = self._taken, Weights(self._taken, self._private)
            self.catching_up, self._taken = False, None
            self.host.rounds_skipped(self.next_round - 1, weights)
        return self.next_round

    def _pass_deadline(self) -> None:
        self.overdue = True
        self.post.was_away |= self.host.deadline_passed()
        self.post.check()
