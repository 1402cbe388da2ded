"""A node's weights: the shared vector, the private head, and how training changes them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from firma_net.actors.config import Host
from firma_net.learning.trainer import Trained, Training, Vector, Weights
from firma_net.results.events import TrainingEnded
from firma_net.wire.shape_only import ARRAYS


class ModelState:
    def __init__(self, index: int, weights: Weights, buffers: Sequence[range], host: Host) -> None:
        self._index, self._host = index, host
        self._buffers = [slice(span.start, span.stop) for span in buffers]
        self._buffer_bounds: list[tuple[slice, Vector, Vector]] = []
        self.shared, self.private = weights.shared, weights.private
        self.assign(weights.shared)
        self.has_trained = False
        self.diverged_in: int | None = None  # the round of its latest training, if that was undone
        self._training = False
        self._round, self._repeat = -1, 0  # the latest training's, and how many went before it in that round

    def assign(self, shared: Vector) -> None:
        if shared is self.shared and not isinstance(shared, np.ndarray):  # it has only a shape
            return
        shared = self.as_float32(shared)
        if isinstance(shared, np.ndarray):
            shared = shared.copy() if self._buffer_bounds else shared.view()
            for span, least, most in self._buffer_bounds:
                shared[span] = shared[span].clip(least, most)
            shared.flags.writeable = False  # messages and evaluations that are under way may hold it
        self.shared = shared

    def as_float32(self, vector: object) -> Vector:
        """What a protocol gives as weights, or as a change to them."""
        if vector is self.shared:
            return self.shared
        if not isinstance(vector, ARRAYS) or vector.shape != self.shared.shape:
            given = getattr(vector, "shape", type(vector).__name__)
            raise ValueError(
                f"expected a numpy vector of the weights' shape, {self.shared.shape}, not {given}"
            )
        return vector.astype(np.float32, copy=False)  # type: ignore[return-value]

    @cached_property
    def is_buffer(self) -> NDArray[np.bool_]:
        mask = np.zeros_like(self.shared, dtype=bool)
        for span in self._buffers:
            mask[span] = True
        return mask

    def bound_buffers(self, weights: Vector, updates: Sequence[Vector]) -> None:
        """A server's momentum must not carry a statistic beyond the values that the nodes have for it."""
        self._buffer_bounds = []
        for span in self._buffers:
            values = np.stack([weights[span], *(weights[span] + update[span] for update in updates)])
            self._buffer_bounds.append((span, values.min(axis=0), values.max(axis=0)))

    async def train(self, training: Training, round: int) -> Trained:
        if self._training:
            raise ValueError("this node is training already; wait for that to end")
        start, host = self.shared, self._host
        self._repeat = self._repeat + 1 if round == self._round else 0
        self._round, self._training = round, True
        try:
            trained = await host.train(Weights(start, self.private), training, round, self._repeat)
        finally:
            self._training = False
        shared = trained.weights.shared
        if self.shared is not start:  # a difference could make a variance negative, so buffers are averaged
            shared = np.where(self.is_buffer, (self.shared + shared) / 2, self.shared + (shared - start))
        if shared is not self.shared:
            self.assign(shared)
        self.private, self.has_trained = trained.weights.private, True
        self.diverged_in = round if trained.diverged else None
        host.emit(TrainingEnded(host.now(), self._index, round, trained.diverged, self.private))
        return trained
