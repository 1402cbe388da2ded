"""All that a protocol can see: its own node. The head and the data stay behind `train`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from firma_net.actors.mailbox import Mailbox
from firma_net.learning.trainer import Part, Trained, Training, Vector, Weights
from firma_net.streams import stream
from firma_net.wire.shape_only import ShapeOnlyArray


class Host(Protocol):
    """The machine under a node: it trains, takes time, and keeps the record."""

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained: ...

    async def compute(self, operations: float, round: int) -> None: ...

    def forget(self, part: Part) -> None: ...

    def round_ended(self, round: int, weights: Weights, phase: str, participants: list[int]) -> None: ...

    def rounds_skipped(self, last: int, weights: Weights | None) -> None: ...

    def deadline_passed(self) -> bool:
        """The round's deadline is here. True if the node is still computing, and so late."""

    def set_isolated(self, isolated: bool) -> None:
        """The node has found every peer gone, and stands still; or one is back."""

    def order_adopted(self, order: list[int]) -> None: ...


@dataclass(frozen=True)
class Terms:
    """What all nodes of a run agree on beforehand."""

    clients: int
    rounds: int
    seed: int
    deadline: float | None
    coding_operations: float  # for each value that is sent
    buffers: Sequence[range]  # where the shared weights hold buffers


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
        post: Mailbox,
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
        self.step = 0
        self.participants: list[int] = []  # a client itself once it has heard a peer; a server's repliers
        self.overdue = self.catching_up = self.isolated = False
        self.diverged_in: int | None = None  # the round of its latest training, if that was undone
        self.buffer_bounds: list[tuple[slice, Vector, Vector]] = []  # the least and most that they may be
        self.next_round = 1
        self._shared, self._private = weights.shared, weights.private
        self._taken: Vector | None = None
        self._training = False
        self._last_training = -1, 0  # its round, and how many went before it in that round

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
            value = value.astype(np.float32, copy=bool(self.buffer_bounds)).view()
            for span, least, most in self.buffer_bounds:
                value[span] = value[span].clip(least, most)
            value.flags.writeable = False
        self._shared = value if value.dtype == self._shared.dtype else value.astype(np.float32)

    @cached_property
    def is_buffer(self) -> NDArray[np.bool_]:
        """Which of the shared weights are buffers, such as BatchNorm statistics, and not parameters."""
        mask = np.zeros_like(self._shared, dtype=bool)
        for span in self.terms.buffers:
            mask[span.start : span.stop] = True
        return mask

    def as_float32(self, vector: Any) -> Vector:
        """What a protocol gives to be sent as weights or as an update."""
        if not isinstance(vector, np.ndarray | ShapeOnlyArray) or vector.shape != self._shared.shape:
            given = getattr(vector, "shape", type(vector).__name__)
            raise ValueError(f"expected a numpy vector of shape {self._shared.shape} to send, not {given}")
        return vector.astype(np.float32, copy=False)  # type: ignore[return-value]

    def set_isolated(self, isolated: bool) -> None:
        if isolated != self.isolated:
            self.isolated = isolated
            self.host.set_isolated(isolated)

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A stream that follows from the seed and `purpose`. All nodes get the same for one purpose."""
        return stream(self.terms.seed, "protocol", *purpose)

    async def train(self, training: Training) -> Outcome:
        """If `shared` is assigned meanwhile, the change that training made is added to the new value."""
        if self._training:
            raise ValueError("this node is training already; wait for that to end")
        (last_round, repeat), start = self._last_training, self._shared
        self._last_training = self.round, repeat + 1 if last_round == self.round else 0
        self._training = True
        try:
            trained = await self.host.train(Weights(start, self._private), training, *self._last_training)
        finally:
            self._training = False
        shared = trained.weights.shared
        if self._shared is not start:  # a difference could make a variance negative, so buffers are averaged
            shared = np.where(self.is_buffer, (self._shared + shared) / 2, self._shared + (shared - start))
        self.shared, self._private = shared, trained.weights.private
        self.diverged_in = self.round if trained.diverged else None
        return Outcome(trained.accuracy, trained.diverged)

    async def compute(self, operations: float) -> None:
        """Spend the simulated time that this node needs for so many operations."""
        await self.host.compute(operations, self.round)

    async def rounds(self) -> AsyncIterator[int]:
        """The rounds that this node takes part in. It is scored on what it holds at the end of each."""
        loop, deadline = asyncio.get_running_loop(), self.terms.deadline
        while self._skip_missed_rounds() <= self.total_rounds:
            self.round, self.step, self.phase, self.overdue = self.next_round, 0, "", False
            self.next_round, self.participants = self.round + 1, []
            timer = None if deadline is None else loop.call_later(deadline, self._pass_deadline)
            yield self.round
            if timer:
                timer.cancel()
            if not self.catching_up:
                weights = Weights(self._shared, self._private)
                self.host.round_ended(self.round, weights, self.phase, self._who_took_part())

    def _who_took_part(self) -> list[int]:
        """A client takes part if its training held, and it heard from a peer or had none to hear from."""
        if self.diverged_in == self.round:
            return []
        if not self.is_server and (not self.step or self.clients == 1):
            return [self.index]
        return self.participants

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
