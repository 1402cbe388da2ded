"""The training loop, and the jobs that a worker does for one run.

One model instance serves every client. A job loads all the state that it depends on, so it gives the same
result in any worker and after any other job.
"""

import io
import itertools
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
from firma_net.learning.channels_last import suits_channels_last, to_channels_last
from firma_net.learning.factory import seeded, users_code
from firma_net.learning.gradients import Gradients, gradients_of, stack_of
from firma_net.learning.losses import loss_of
from firma_net.learning.memory import PARTS, Moments, RunMemory, VectorLayout
from firma_net.learning.model import Model
from firma_net.learning.norms import PairedGradients, needs_pairs
from firma_net.learning.optimizer import FusedOptimizer
from firma_net.learning.samples import SampleTensors
from firma_net.learning.scoring import score
from firma_net.learning.trainer import Part, Phase, Training, Vector
from firma_net.learning.worker_config import WorkerConfig
from firma_net.results.score_kinds import Scores
from firma_net.streams import derive_seed, stream

FROZEN_BYTES = 10**8  # a saved model leaves out more frozen weights than this, which its factory makes again
FEATURE_BYTES = 256 << 20  # the limit for caching a frozen extractor's output


class Learner:
    def __init__(self, config: WorkerConfig, shards: Shards, file: IO[bytes], device: torch.device) -> None:
        self._config, self._file = config, file
        self._model = model = Model(config.model, shards, config.seed, device)
        self.model_bytes = sum(parameter.nbytes for parameter in model.module.parameters())
        shape, dtype = tuple(model.example.shape[1:]), model.example.dtype
        self._shards, self._task, self._loss = (
            shards,
            model.logits.task,
            loss_of(config.training, shards, model),
        )
        self._train, self._test = (
            SampleTensors(shards, split, shape, dtype, device, self._task.targets(split, model.class_columns))
            for split in (shards.train, shards.test)
        )
        layers, example = stack_of(model.module), model.example.to(device)
        lay_out = to_channels_last if suits_channels_last(model, example) else None
        self._gradients = {
            part: gradients_of(layers, model.parameters(part), example, model.logits, self._loss, lay_out)
            for part in PARTS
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
        if cut and not self._paired and not shards.train.redraw:
            frozen = gradients_of(layers[:cut], [], example, lay_out=lay_out)
            with seeded(0):
                features = frozen.scores(example.clone())
            most = max(map(len, self._train.rows))
            if isinstance(features, Tensor) and features[0].nbytes * most <= FEATURE_BYTES:
                self._features = frozen
                self._gradients["head"] = gradients_of(
                    layers[cut:], model.parameters("head"), features, model.logits, self._loss
                )
        self._calls_module = bool(shards.train.redraw) or any(
            g.calls_module for g in self._gradients.values()
        )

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
            accuracy = self._training_accuracy(rows) if training.measure_accuracy else 0.0
            if np.isnan(accuracy) or not np.isfinite(trained).all():
                for part in PARTS:
                    memory.forget(client, part)
                return 0.0, True
            weights[:] = trained
            for name, counter in model.counters().items():
                counters[name][...] = counter
            return accuracy, False

    def evaluate(self, slot: int, clients: Sequence[int], tuning: Phase | None, pooled: bool) -> list[Scores]:
        weights, scores = self._memory.slot(slot), []
        self._model.load(weights, self._model.layout.counters)
        with users_code(RunError, "the model failed in scoring"):
            for client in clients:
                with self._running("scoring", client):
                    if tuning:
                        self._tune(client, weights, tuning)
                    rows = np.arange(len(self._test)) if pooled else self._test.rows[client]
                    scores.append(self._score(self._test, rows) if len(rows) else Scores())
        return scores

    def state_dict(self, slot: int, client: int, tuning: Phase | None) -> bytes:
        """Of the model that `evaluate` scores, with the client's own counters."""
        module = self._model.module
        self._model.load(self._memory.slot(slot), self._memory.counters(client))
        if tuning:
            with self._running("scoring", client):
                self._tune(client, self._memory.slot(slot), tuning)
        frozen = {
            name: p for name, p in module.named_parameters(remove_duplicate=False) if self._model.is_frozen(p)
        }
        left_out = (
            frozen if sum(parameter.nbytes for parameter in set(frozen.values())) > FROZEN_BYTES else ()
        )
        state = {
            name: tensor.cpu().clone() for name, tensor in module.state_dict().items() if name not in left_out
        }
        torch.save(state, file := io.BytesIO())
        return file.getvalue()

    def _tune(self, client: int, weights: Vector, tuning: Phase) -> None:
        model = self._model
        model.load(weights, model.layout.counters)
        self._fit(client, tuning, self._fresh(tuning.part), stream(self._config.seed, "tuning", client))
        if not np.isfinite(model.weights()).all():
            model.load(weights, model.layout.counters)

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

        def epochs() -> Iterator[tuple[Rows, Tensor]]:
            for _ in itertools.count() if phase.steps else range(phase.epochs):
                order = shuffles.permutation(len(rows))
                targets = self._train.y(rows[order]).split(size)  # type: ignore[no-untyped-call]
                yield from zip(self._batches(keys[order], size), targets, strict=True)

        for batch, y in itertools.islice(epochs(), phase.steps):
            found = gradients(inputs(batch), y)
            if self._calls_module:
                self._model.restore_views()
            optimizer.step(found)
        optimizer.save()

    def _inputs(self, rows: Rows, part: Part) -> tuple[Rows, Callable[[Rows], Tensor]]:
        """Returns a key for each row, and a function from keys to the input of the layers being trained."""
        if part != "head" or not self._features:
            return rows, self._train.x_anew if self._train.split.redraw else self._train.x
        batches = self._scoring_batches(rows)
        features = torch.cat([self._features.scores(self._train.x(some)) for some in batches]).contiguous()

        def cached_features(keys: Rows) -> Tensor:
            return features.index_select(0, torch.as_tensor(keys, device=features.device))

        return np.arange(len(rows)), cached_features

    def _score(self, samples: SampleTensors, rows: Rows) -> Scores:
        own_loss = self._loss if self._config.training.loss else None
        kept, loss = [], 0.0
        for outputs, targets in self._outputs(samples, rows):
            kept.append(self._task.for_scoring(outputs, targets))
            if own_loss:
                loss += float(own_loss(outputs, targets)) * len(targets) / len(rows)
        scores = score(
            torch.cat(kept).cpu().numpy(), self._shards, samples.split, rows, self._model.class_columns
        )
        if own_loss and not scores.diverged:
            return replace(scores, values=scores.values | {"loss": loss}, diverged=not math.isfinite(loss))
        return scores

    def _training_accuracy(self, rows: Rows) -> float:
        """NaN if the outputs are not finite. A regression gives its explained share of the variance."""
        if self._shards.task == "classification":  # without the other scores, which take longer
            batches = list(self._outputs(self._train, rows))
            logits, targets = (torch.cat(parts).cpu().numpy() for parts in zip(*batches, strict=True))
            is_finite = np.isfinite(logits.max(axis=1)).all()
            return int(np.count_nonzero(logits.argmax(1) == targets)) / len(rows) if is_finite else np.nan
        if (scores := self._score(self._train, rows)).diverged:
            return np.nan
        unexplained = (scores.values.get("rmse", math.inf) / self._shards.target_scale) ** 2
        return scores.values.get("accuracy", max(1 - unexplained, 0.0))

    def _outputs(self, samples: SampleTensors, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        if self._calls_module:
            self._model.evaluate()
        for some in self._scoring_batches(rows):
            yield self._gradients["whole"].scores(samples.x(some)), samples.y(some)

    def _scoring_batches(self, rows: Rows) -> Iterator[Rows]:
        size = self._task.scoring_batch
        if self._paired:  # batches of equal size, since a short last one would have poor statistics
            size = math.ceil(len(rows) / math.ceil(len(rows) / size))
        return self._batches(rows, size)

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
    """A frozen RNN is in training mode too, but has no dropout."""
    modes = (each.dropout if isinstance(each, nn.RNNBase) else each.training for each in layer.modules())
    return any(modes) or any(parameter.requires_grad for parameter in layer.parameters())
