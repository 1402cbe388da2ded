"""What a node is given: the settings that all nodes of a run share, and the machine under it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from firma_net.actors.topology import Topology
from firma_net.learning.trainer import Part, Trained, Training, Weights
from firma_net.results.events import Emit

MAX_ROUNDS = 100_000


@dataclass(frozen=True)
class RunConfig:
    clients: int
    topology: Topology
    seed: int
    rounds: int | None  # None if only a duration is given
    duration: float | None
    evaluate_every: float | None  # None without a duration
    deadline: float | None
    coding_operations: float  # for each value that is sent
    shared_size: int
    buffers: Sequence[range]  # where the shared weights hold buffers
    names: Sequence[str] = ()  # of the clients
    regions: Sequence[str] = ()  # of the clients; an empty name for those in none
    ring_order: Sequence[int] = ()  # in which a ring starts, if not in the clients' own

    @property
    def last_round(self) -> int:
        return self.rounds or MAX_ROUNDS

    @property
    def evaluation_times(self) -> list[float]:
        """When a protocol with no common rounds is evaluated. The last time is the end of the run."""
        if not self.duration or not self.evaluate_every:
            return []
        count = math.ceil(round(self.duration / self.evaluate_every, 6))
        return [*(number * self.evaluate_every for number in range(1, count)), self.duration]


class Host(Protocol):
    """The machine under a node, simulated or real. It trains, takes time, and passes events on."""

    emit: Emit

    def now(self) -> float:
        """The seconds since the run began."""

    @property
    def computing(self) -> bool: ...

    async def train(self, weights: Weights, training: Training, round: int, repeat: int) -> Trained: ...

    async def compute(self, operations: float, round: int) -> None: ...

    def forget(self, part: Part) -> None: ...

    def set_online(self, online: bool) -> None: ...
