"""The training loop, and the jobs that a worker does for one run.

One model instance serves every client. A job loads all the state that it depends on, so it gives the same
result in any worker and after any other job.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import IO

import numpy as np
import torch
from torch import Tensor, nn

from firma_net.data.shards import Rows, Shards
from firma_net.errors import RunError
from firma_net.learning.factory import seeded, users_code
from firma_net.learning.gradients import Gradients, gradients_of, stack_of
from firma_net.learning.memory import PARTS, Moments, RunMemory, VectorLayout
from firma_net.learning.model import Model
from firma_net.learning.norms import PairedGradients, needs_pairs
from firma_net.learning.optimizer import FusedOptimizer
from firma_net.learning.samples import SampleTensors
from firma_net.learning.trainer import Part, Phase, Training, Vector
from firma_net.learning.worker_config import WorkerConfig
from firma_net.streams import derive_seed, stream

EVALUATION_BATCH = 256
FEATURE_BYTES = 256 << 20  # the limit for caching a frozen extractor's output


class Learner:
    def __init__(self, config: WorkerConfig, shards: Shards, file: IO[bytes], device: torch.device) -> None:
        self._config, self._file = config, file
        self._model = model = Model(config.model, shards, config.seed, device)
        shape, dtype = tuple(model.example.shape[1:]), model.example.dtype
        self._train, self._test = (
            SampleTensors(shards, replace(split, y=model.class_columns[split.y]), shape, dtype, device)
            for split in (shards.train, shards.test)
        )
        layers, example = stack_of(model.module), model.example.to(device)
        self._gradients = {
            part: gradients_of(layers, model.parameters(part), example, model.logits) for part in PARTS
        }
        self._paired = needs_pairs(model.module)
        if self._paired:
            for part in PARTS:
                self._gradients[part] = PairedGradients(self._gradients[part], model.module)

        # The frozen layers before the head give the same features in every epoch of a head phase, so those
        # are computed once. That does not hold if a BatchNorm uses each batch's own statistics.
        self._features: Gradients | None = None
        model.train("head")
        cut = next((depth for depth, layer in enumerate(layers) if _learning(layer)), 0)
        if cut and not self._paired:
            frozen = gradients_of(layers[:cut], [], example)
            with seeded(0):
                features = frozen.scores(example.clone())
            most = max(map(len, self._train.rows))
            if isinstance(features, Tensor) and features[0].nbytes * most <= FEATURE_BYTES:
                self._features = frozen
                self._gradients["head"] = gradients_of(
                    layers[cut:], model.parameters("head"), features, model.logits
                )
        self._calls_module = any(each.calls_module for each in self._gradients.values())

    @cached_property
    def _memory(self) -> RunMemory:
        return RunMemory(self._file, self._model.layout, len(self._train.rows), self._config.slots)

    @cached_property
    def _scratch(self) -> np.ndarray:
        """Memory for the state of an optimiser that is discarded after its phase."""
        return np.zeros(Moments.bytes(self._model.layout.size("whole")), np.uint8)

    def describe(self, slot: int) -> tuple[VectorLayout, Vector]:
        """The model's layout and initial weights. It must be called before any training."""
        return self._model.layout, self._model.weights()

    def train(
        self, slot: int, client: int, training: Training, round: int, repeat: int
    ) -> tuple[float, bool]:
        """Train the weights in `slot`, unless they diverge. Returns (accuracy, diverged)."""
        model, memory = self._model, self._memory
        weights, counters = memory.slot(slot), memory.counters(client)
        model.load(weights, counters)
        stream_key = f"{round}.{repeat}" if repeat else round  # each training draws its own batches
        with (
            self._running("dropout", client, stream_key),
            users_code(RunError, f"the model failed in training client {self._config.shards.names[client]}"),
        ):
            for index, phase in enumerate(training.phases):
                moments = memory.moments(client, phase.part) if phase.lasting else self._fresh(phase.part)
                shuffles = stream(self._config.seed, "shuffle", client, stream_key, index)
                self._fit(client, phase, moments, shuffles)
            trained, rows = model.weights(), self._train.rows[client]
            accuracy = self._accuracy(self._train, rows) if training.measure_accuracy else 0.0
            if np.isnan(accuracy) or not np.isfinite(trained).all():
                for part in PARTS:
                    memory.forget(client, part)
                return 0.0, True
            weights[:] = trained
            for name, counter in model.counters().items():
                counters[name][...] = counter
            return accuracy, False

    def evaluate(self, slot: int, clients: Sequence[int], tuning: Phase | None, pooled: bool) -> list[float]:
        model, weights, accuracies = self._model, self._memory.slot(slot), []
        model.load(weights, model.layout.counters)
        with users_code(RunError, "the model failed in scoring"):
            for client in clients:
                with self._running("scoring", client):
                    if tuning:
                        model.load(weights, model.layout.counters)
                        shuffles = stream(self._config.seed, "tuning", client)
                        self._fit(client, tuning, self._fresh(tuning.part), shuffles)
                        if not np.isfinite(model.weights()).all():
                            model.load(weights, model.layout.counters)
                    rows = np.arange(len(self._test)) if pooled else self._test.rows[client]
                    accuracies.append(self._accuracy(self._test, rows))
        return accuracies

    def state_dict(self, slot: int, client: int) -> bytes:
        self._model.load(self._memory.slot(slot), self._memory.counters(client))
        state = {name: tensor.cpu().clone() for name, tensor in self._model.module.state_dict().items()}
        torch.save(state, file := io.BytesIO())
        return file.getvalue()

    def _fresh(self, part: Part) -> Moments:
        moments = Moments(self._scratch, self._model.layout.size(part))
        moments.header[:] = 0
        return moments

    def _fit(self, client: int, phase: Phase, moments: Moments, shuffles: np.random.Generator) -> None:
        if not phase.epochs or not self._model.parameters(phase.part):
            return
        rows, size = self._train.rows[client], self._config.training.batch_size
        optimizer, gradients = FusedOptimizer(self._model, phase, moments), self._gradients[phase.part]
        if self._calls_module:
            self._model.train(phase.part)
        keys, inputs = self._inputs(rows, phase.part)
        for _ in range(phase.epochs):
            order = shuffles.permutation(len(rows))
            labels = self._train.y(rows[order]).split(size)  # type: ignore[no-untyped-call]
            for batch, y in zip(self._batches(keys[order], size), labels, strict=True):
                found = gradients(inputs(batch), y)
                if self._calls_module:
                    self._model.restore_views()
                optimizer.step(found)
        optimizer.save()

    def _inputs(self, rows: Rows, part: Part) -> tuple[Rows, Callable[[Rows], Tensor]]:
        """Returns a key for each row, and a function from keys to the input of the layers being trained."""
        if part != "head" or not self._features:
            return rows, self._train.x
        features = self._scores(self._features, self._train, rows).contiguous()

        def cached_features(keys: Rows) -> Tensor:
            return features.index_select(0, torch.as_tensor(keys, device=features.device))

        return np.arange(len(rows)), cached_features

    def _accuracy(self, samples: SampleTensors, rows: Rows) -> float:
        if self._calls_module:
            self._model.evaluate()
        scores = self._scores(self._gradients["whole"], samples, rows).cpu().numpy()
        if not np.isfinite(scores.max(axis=1)).all():  # a masked class may score minus infinity
            return np.nan
        return int(np.count_nonzero(scores.argmax(1) == samples.labels[rows])) / len(rows)

    def _scores(self, layers: Gradients, samples: SampleTensors, rows: Rows) -> Tensor:
        size = EVALUATION_BATCH
        if self._paired:  # batches of equal size, since a short last one would have poor statistics
            size = math.ceil(len(rows) / math.ceil(len(rows) / size))
        return torch.cat([layers.scores(samples.x(some)) for some in self._batches(rows, size)])

    def _running(self, *purpose: str | int) -> AbstractContextManager[object]:
        """Seeds the generators for the module's code. If none runs, autograd can be turned off instead."""
        if self._calls_module:
            return seeded(derive_seed(self._config.seed, *purpose))
        return torch.inference_mode()

    def _batches(self, rows: Rows, size: int) -> Iterator[Rows]:
        for start in range(0, len(rows), size):
            if self._memory.abandoned:
                raise RunError("the run has ended")
            yield rows[start : start + size]


def _learning(layer: nn.Module) -> bool:
    return any(each.training for each in layer.modules()) or any(p.requires_grad for p in layer.parameters())
