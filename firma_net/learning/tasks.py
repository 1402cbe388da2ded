"""What a task asks of a model: the shape of its outputs, the loss, and what is kept of them for scoring."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from firma_net.data.shards import NO_TOKEN, Shards, Split, TaskName

Loss = Callable[[Tensor, Tensor], Tensor]


class Task:
    predicts_classes = True
    has_positions = False  # its outputs are (batch, positions, width), and not (batch, width)
    scoring_batch = 256

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def targets(self, split: Split, columns: NDArray[Any]) -> NDArray[Any]:
        """What the loss is given for each row. `columns` has each class's place among the outputs."""
        raise NotImplementedError

    def shape(self, outputs: Tensor) -> Tensor:
        """Gives the loss its outputs in one form, whatever the model's."""
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One row for each sample, as the task's function in `scoring` takes them."""
        raise NotImplementedError


class Classification(Task):
    def targets(self, split: Split, columns: NDArray[Any]) -> NDArray[Any]:
        return columns.take(split.y)

    def shape(self, outputs: Tensor) -> Tensor:
        """Cross-entropy of (0, z) is the binary cross-entropy of a single logit z."""
        return torch.cat([torch.zeros_like(outputs), outputs], dim=1) if outputs.shape[1] == 1 else outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets)

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.double().log_softmax(1)  # in float32, confident rows would tie, and AUC would suffer


class Regression(Task):
    predicts_classes = False

    def targets(self, split: Split, columns: NDArray[Any]) -> NDArray[Any]:
        target = split.y if split.target is None else split.target  # `samples_per_client` has none
        return np.asarray((target - self._shards.target_shift) / self._shards.target_scale, np.float32)

    def shape(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets)

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs[:, None]


class NextToken(Task):
    has_positions = True
    scoring_batch = 8  # the logits of one text can take 25 MB

    def targets(self, split: Split, columns: NDArray[Any]) -> NDArray[Any]:
        if split.target is None:  # with `samples_per_client`
            return np.zeros((len(split.y), self._shards.sample_shape[-1]), np.int64)
        return split.target

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        total = functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="sum")
        return total / (targets != NO_TOKEN).sum().clamp(min=1)

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")
        sums = losses.view_as(targets), outputs.argmax(2) == targets, targets != NO_TOKEN
        totals = torch.stack([each.sum(1).float() for each in sums], dim=1)
        return totals.where(totals[:, :1].isfinite(), torch.nan)


TASKS: Mapping[TaskName, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "next-token": NextToken,
}
