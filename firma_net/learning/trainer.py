"""The interface between a node and whatever trains its model. Nothing here needs torch.

A model is one flat float32 vector: the extractor θ and then the head η. It holds the trainable parameters,
with tied ones once, and the floating-point buffers that training changes. Frozen parameters are left out.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from firma_net.results.score_kinds import Scores
from firma_net.wire.message import Vector as Vector

Part = Literal["head", "extractor", "whole"]
OptimizerName = Literal["adam", "adamw", "sgd"]
Schedule = Literal["constant", "cosine", "linear"]


@dataclass(frozen=True)
class Phase:
    """Some epochs on one part of the model, with the rest frozen."""

    part: Part
    epochs: int
    optimizer: OptimizerName
    learning_rate: float
    momentum: float = 0.9  # SGD's momentum, or Adam's β₁
    lasting: bool = True  # the optimiser's state for this client and part is kept for the next time
    proximal: float = 0.0  # FedProx's μ
    weight_decay: float = 0.0
    clip: float | None = None  # the largest norm of a step's gradient
    steps: int | None = None  # in place of `epochs`
    schedule: Schedule = "constant"

    def samples(self, rows: int, batch_size: int) -> int:
        """How many pass through the model. Steps go through epochs, and each ends with its short batch."""
        if self.steps is None:
            return self.epochs * rows
        epochs, more = divmod(self.steps, math.ceil(rows / batch_size) or 1)
        return epochs * rows + more * batch_size

    def at(self, progress: float) -> "Phase":
        """With the rate that its schedule gives when that share of the run is over."""
        factors = {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
        return replace(self, learning_rate=self.learning_rate * factors[self.schedule])


@dataclass(frozen=True)
class Training:
    """One round's local work."""

    phases: tuple[Phase, ...]
    measure_accuracy: bool = False  # on the client's training data, afterwards

    def at(self, progress: float) -> "Training":
        if all(phase.schedule == "constant" for phase in self.phases):
            return self
        return replace(self, phases=tuple(phase.at(progress) for phase in self.phases))


@dataclass(slots=True)
class Weights:
    """A model's vector, split where the protocol stops sharing: before the head, or at the end."""

    shared: Vector
    private: Vector


@dataclass(slots=True)
class Trained:
    weights: Weights  # after a divergence, those from before the training
    accuracy: float = 0.0  # on the training data, if `measure_accuracy` was set
    diverged: bool = False


@dataclass(frozen=True)
class ModelProfile:
    """A model's sizes, and its operations for one sample."""

    extractor_size: int
    head_size: int
    forward_operations: float
    step_operations: dict[Part, float]  # forward and backward, when that part is trained
    head_layers: tuple[str, ...] = ()  # their names in a user's model
    buffers: tuple[range, ...] = ()  # where the vector holds buffers, such as BatchNorm statistics
    frozen_size: int = 0  # of the parameters that every worker holds, and that are in no vector
    batch_size: int = 64

    def operations(self, training: Training, samples: int) -> float:
        total = samples * self.forward_operations if training.measure_accuracy else 0.0
        for phase in training.phases:
            total += phase.samples(samples, self.batch_size) * self.step_operations[phase.part]
        return total


class Trainer(Protocol):
    """Trains and evaluates the clients of one run. Calls return at once, and never change their arguments."""

    def first_weights(self) -> Vector:
        """The seeded model from which every client starts."""

    def train(
        self, client: int, weights: Weights, training: Training, round: int, repeat: int = 0
    ) -> Future[Trained]:
        """A client has at most one training under way. `repeat` counts its earlier trainings in `round`."""

    def evaluate(
        self, clients: Sequence[int], weights: Weights, *, tuning: Phase | None = None, pooled: bool = False
    ) -> Future[list[Scores]]:
        """The scores of one model on each client's test shard, or on all test samples if `pooled`.

        With `tuning`, a copy of the model is first fitted to that client's training data.
        """

    def forget(self, client: int, part: Part) -> None:
        """Free an optimiser's state that will not be used again."""
