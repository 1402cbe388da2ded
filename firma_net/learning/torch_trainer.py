"""The Trainer that uses torch. It runs in the main process, and submits jobs to the workers."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.memory import PARTS, RunMemory
from firma_net.learning.trainer import Part, Phase, Trained, Training, Vector, Weights
from firma_net.learning.worker_pool import Job, WorkerPool
from firma_net.results.score_kinds import Scores

MAX_CLIENTS_PER_JOB = 128


class TorchTrainer:
    """Weights are read when a worker takes the job: the caller must not change them before it is done."""

    def __init__(
        self, pool: WorkerPool, run: int, memory: RunMemory, shards: Shards, first_weights: Vector
    ) -> None:
        self._pool, self._run, self._memory, self._shards = pool, run, memory, shards
        self._first_weights = first_weights

    def first_weights(self) -> Vector:
        return self._first_weights.copy()

    def train(
        self, client: int, weights: Weights, training: Training, round: int, repeat: int = 0
    ) -> Future[Trained]:
        # This is allocated on the caller's thread, so that its later frames reuse it with no page faults.
        shared = np.empty(len(weights.shared), np.float32)

        def collect(slot: int, answer: tuple[float, bool]) -> Trained:
            vector = self._memory.slot(slot)
            shared[:] = vector[: len(shared)]
            accuracy, diverged = answer
            return Trained(
                Weights(shared, vector[len(shared) :].copy()), accuracy=accuracy, diverged=diverged
            )

        samples = len(self._shards.train.rows[client]) * sum(phase.epochs for phase in training.phases)
        job = Job(
            run=self._run,
            method="train",
            arguments=(client, training, round, repeat),
            samples=samples,
            fill=self._filler(weights),
            collect=collect,
        )
        return self._pool.submit(job)

    def evaluate(
        self, clients: Sequence[int], weights: Weights, *, tuning: Phase | None = None, pooled: bool = False
    ) -> Future[list[Scores]]:
        copies = 1
        same_rows = pooled or self._shards.test_is_central
        if same_rows and not tuning:  # all clients would get the same result, so one is evaluated
            clients, copies = clients[:1], len(clients)
        size = min(len(clients) // (2 * self._pool.size) + 1, MAX_CLIENTS_PER_JOB)
        train, test, fill, parts = self._shards.train, self._shards.test, self._filler(weights), []
        for start in range(0, len(clients), size):
            some = list(clients[start : start + size])
            # A forward pass costs a third of a training step.
            samples = sum(len(test.y if pooled else test.rows[client]) for client in some) // 3
            if tuning:
                samples += sum(len(train.rows[client]) for client in some)
            job = Job(self._run, "evaluate", arguments=(some, tuning, pooled), samples=samples, fill=fill)
            parts.append(self._pool.submit(job))
        return _joined(parts, copies)

    def forget(self, client: int, part: Part) -> None:
        self._memory.forget(client, part)

    def export_state(self, client: int) -> dict[str, NDArray[Any]]:
        """The optimisers' state and the integer buffers of a client that is not in training."""
        state = {f"buffer.{name}": counter.copy() for name, counter in self._memory.counters(client).items()}
        for part in PARTS:
            moments = self._memory.moments(client, part)
            if count := moments.header[1]:
                state |= {
                    f"{part}.steps": moments.steps.copy(),
                    f"{part}.moments": moments.vectors[:count].copy(),
                }
        return state

    def import_state(self, client: int, state: Mapping[str, NDArray[Any]]) -> None:
        targets = {f"buffer.{name}": counter for name, counter in self._memory.counters(client).items()}
        for part in PARTS:
            self.forget(client, part)
            if (saved := state.get(f"{part}.moments")) is not None:
                moments = self._memory.moments(client, part)
                targets[f"{part}.moments"] = moments.use_for("adam" if len(saved) == 2 else "sgd")
                targets[f"{part}.steps"] = moments.steps
        if {key: state[key].shape for key in state} != {key: targets[key].shape for key in targets}:
            raise InputError("the saved state is that of another model")
        for key, target in targets.items():
            target[...] = state[key]

    def state_dict(self, client: int, weights: Weights, tuning: Phase | None = None) -> bytes:
        """The module's `state_dict`, as `torch.save` writes it."""
        job = Job(self._run, "state_dict", (client, tuning), fill=self._filler(weights))
        saved: bytes = self._pool.submit(job).result()
        return saved

    def _filler(self, weights: Weights) -> Callable[[int], None]:
        pieces, size = (weights.shared, weights.private), len(self._first_weights)
        if (
            any(piece.ndim != 1 or piece.dtype.kind != "f" for piece in pieces)
            or sum(map(len, pieces)) != size
        ):
            given = " and ".join(f"{piece.dtype}{list(piece.shape)}" for piece in pieces)
            raise ValueError(f"the model is a vector of {size} floats, but its weights are {given}")

        def fill(slot: int) -> None:
            np.concatenate(pieces, out=self._memory.slot(slot))

        return fill


def _joined(parts: list[Future[list[Scores]]], copies: int) -> Future[list[Scores]]:
    whole: Future[list[Scores]] = Future()

    def settle(_: object = None) -> None:
        if all(part.done() for part in parts):
            with suppress(InvalidStateError):  # cancelled, or two parts ended at once
                try:
                    whole.set_result([scores for part in parts for scores in part.result()] * copies)
                except Exception as error:
                    whole.set_exception(error)

    for part in parts:
        part.add_done_callback(settle)
    settle()
    return whole
