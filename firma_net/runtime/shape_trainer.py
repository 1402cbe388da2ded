"""The trainer behind `estimate`: shapes in, shapes out."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NoReturn, cast

from firma_net.learning.trainer import ModelProfile, Part, Phase, Trained, Training, Vector, Weights
from firma_net.wire.shape_only import ShapeOnlyArray


class _Done:
    """As much of a finished Future as a host uses, at a tenth of the cost."""

    def __init__(self, value: object) -> None:
        self._value = value

    def result(self) -> object:
        return self._value


class ShapeOnlyTrainer:
    def __init__(self, profile: ModelProfile) -> None:
        self._size = profile.extractor_size + profile.head_size

    def first_weights(self) -> Vector:
        return cast(Vector, ShapeOnlyArray((self._size,)))

    def train(
        self, client: int, weights: Weights, training: Training, round: int, repeat: int = 0
    ) -> Future[Trained]:
        return cast("Future[Any]", _Done(Trained(weights, accuracy=1.0)))

    def evaluate(
        self, clients: Sequence[int], weights: Weights, *, tuning: Phase | None = None, pooled: bool = False
    ) -> NoReturn:
        raise TypeError("weights that have only a shape cannot be evaluated")

    def forget(self, client: int, part: Part) -> None:
        """There is no optimiser."""
