"""All that a protocol can see: its own node. The head and the data stay behind `train`."""

import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from firma_net.actors.context import NodeContext
from firma_net.actors.direct import DirectChannel
from firma_net.actors.mailbox import PeerStatus
from firma_net.learning.trainer import Part, Training, Vector
from firma_net.results.events import ValueRecorded
from firma_net.streams import stream
from firma_net.wire.message import DIRECT, GRAPH, RING, STAR, Message
from firma_net.wire.shape_only import ShapeOnlyArray


@dataclass(slots=True)
class TrainingOutcome:
    accuracy: float  # on the client's own training data, if the training measured it
    diverged: bool  # it left non-finite weights, and was undone


class Node:
    """A client, numbered from 0, or a star's server, whose number is `clients`."""

    def __init__(self, context: NodeContext, class_counts: NDArray[np.int64]) -> None:
        config = context.config
        self.context = context  # for `Ring`, `Graph` and `Star`
        self.index, self.clients = context.index, config.clients
        self.is_server = self.index == self.clients
        self.total_rounds, self.duration = config.rounds, config.duration  # one of the two may be None
        self.regions = config.regions  # of all clients
        self.class_counts = class_counts  # of its own training data
        self.samples = int(class_counts.sum())
        self._model, self._rounds = context.model, context.rounds
        self._channels: dict[str, DirectChannel] = {}

    @property
    def server(self) -> int:
        """The server's number."""
        if not self.context.config.topology.has_server:
            raise ValueError('this protocol has no server; set `topology = "star"` in its options')
        return self.clients

    @property
    def time(self) -> float:
        """The seconds since the run began."""
        return self.context.host.now()

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A stream that follows from the seed and `purpose`. All nodes get the same for one purpose."""
        return stream(self.context.config.seed, "protocol", *purpose)

    def record(self, **values: float) -> None:
        """Put figures of the protocol's own into the results."""
        for name, value in values.items():
            if isinstance(value, ShapeOnlyArray):  # `estimate` has no value for it
                continue
            if not isinstance(value, Real | np.bool_):
                raise TypeError(f"node.record takes numbers, and '{name}' is a {type(value).__name__}")
            number = float(value) if math.isfinite(value) else None
            self.context.host.emit(ValueRecorded(self.time, self.index, self.round, name, number))

    # The model.

    @property
    def shared(self) -> Vector:
        """The weights that may leave this node, as one read-only vector. Assign to it to change them."""
        return self._model.shared

    @shared.setter
    def shared(self, value: Vector) -> None:
        self._model.assign(value)

    @property
    def is_buffer(self) -> NDArray[np.bool_]:
        """Which of the shared weights are buffers, such as BatchNorm statistics, and not parameters."""
        return self._model.is_buffer

    async def train(self, training: Training) -> TrainingOutcome:
        """If `shared` is assigned meanwhile, the change that training made is added to the new value."""
        if self.is_server:
            raise ValueError("the server has no data to train on")
        trained = await self._model.train(training.at(self.progress), self._rounds.current)
        return TrainingOutcome(trained.accuracy, trained.diverged)

    def free_optimizer(self, part: Part) -> None:
        """Free the state of an optimiser that will not be used again."""
        self.context.host.forget(part)

    async def compute(self, operations: float) -> None:
        """Spend the simulated time that this node needs for so many operations."""
        await self.context.host.compute(operations, self._rounds.current)

    # Messages.

    async def send(self, peer: int, weights: Vector | None = None, **extra: Any) -> None:
        """Send `weights` and any `extra` numbers, bytes or arrays. Send a change as `update`."""
        await self.channel(DIRECT).send(peer, weights, **extra)

    @overload
    async def receive(self) -> Message: ...

    @overload
    async def receive(self, unless: Callable[[], object]) -> Message | None: ...

    async def receive(self, unless: Callable[[], object] | None = None) -> Message | None:
        """The oldest unread message that a peer has sent with `send`. Its `sender` is that peer's number.

        While there is none, it returns None as soon as `unless()` is true. All news of a peer asks again.
        """
        channel = self.channel(DIRECT)
        return await (channel.receive(unless) if unless else channel.receive())

    def status(self, peer: int) -> PeerStatus:
        """`busy` while a message to it could not leave at once, and `gone` after a timeout of silence."""
        return self.context.mailbox.status(peer)

    def is_present(self, peer: int) -> bool:
        """As far as this node knows, the peer is neither gone nor finished."""
        known = self.context.mailbox.peers.get(peer)
        return not (known and known.gone)

    def channel(self, name: str, *, latest_only: bool = False) -> DirectChannel:
        """A `send` and a `receive` whose messages are kept apart from all others.

        With `latest_only`, a peer's message replaces one of its own that is still unread.
        """
        if name in (RING, GRAPH, STAR):
            raise ValueError(f"the channel '{name}' is {name.capitalize()}'s; use another name")
        if name not in self._channels:
            self._channels[name] = DirectChannel(self.context, name)
        if latest_only:
            self._channels[name].keep_latest_only()
        return self._channels[name]

    # Rounds.

    def rounds(self) -> AsyncIterator[int]:
        """The rounds that this node takes part in. It is evaluated on what it holds at the end of each."""
        return self._rounds.iterate()

    @property
    def round(self) -> int:
        """From 1; 0 before the first."""
        return self._rounds.current

    @property
    def progress(self) -> float:
        """The share of the run that was over when this round began, or of its duration by now."""
        by_rounds = (self.round - 1) / self.total_rounds if self.total_rounds else 0.0
        return min(max(by_rounds, self.time / self.duration if self.duration else 0.0, 0.0), 1.0)

    @property
    def overdue(self) -> bool:
        """Whether this round's deadline has passed."""
        return self._rounds.overdue

    @property
    def phase(self) -> str:
        """A name for this round in the results."""
        return self._rounds.phase

    @phase.setter
    def phase(self, name: str) -> None:
        self._rounds.phase = name
