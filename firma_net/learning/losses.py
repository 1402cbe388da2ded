"""The loss that a scenario trains with: its task's, that with class weights, or the user's own."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from firma_net.data.labels import class_number
from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import function_of, users_code
from firma_net.learning.model import Model
from firma_net.learning.settings import TrainingSettings, name_of
from firma_net.learning.tasks import Loss


def loss_of(training: TrainingSettings, shards: Shards, model: Model) -> Loss | None:
    """None for plain cross-entropy, which the dense fast path knows."""
    if training.loss:
        return _users_loss(training, shards, model)
    if training.class_weights:
        weights = torch.ones(max(model.logits.width, 2))
        weights[model.class_columns] = torch.tensor(_class_weights(training, shards), dtype=torch.float32)
        return partial(nn.functional.cross_entropy, weight=weights.to(model.vector.device))
    return None if shards.task == "classification" else model.logits.task.loss


def _class_weights(training: TrainingSettings, shards: Shards) -> list[float]:
    """`balanced` is scikit-learn's rule, on all clients' training rows, so that they share one loss."""
    counts = shards.class_totals
    if not isinstance(training.class_weights, dict):
        return [sum(counts) / sum(map(bool, counts)) / max(count, 1) for count in counts]
    weights = [1.0] * len(shards.classes)
    for name, weight in training.class_weights.items():
        weights[class_number(shards.classes, name, "training.class_weights")] = weight
    return weights


def _users_loss(training: TrainingSettings, shards: Shards, model: Model) -> Loss:
    assert training.loss
    where, device = f"training.loss {name_of(training.loss)}", model.vector.device
    with users_code(InputError, f"{where} failed"):
        loss = function_of(training.loss)
        targets = model.logits.task.targets(shards.train, model.class_columns)
        example = torch.from_numpy(targets[np.arange(len(model.example)) % len(targets)]).to(device)
        with torch.no_grad():
            outputs = model.logits(model.module.eval()(model.example.to(device)))
        with torch.enable_grad():
            value = loss(outputs.requires_grad_(), example)
    if not isinstance(value, Tensor) or value.ndim or not value.requires_grad:
        raise InputError(f"{where} must return one number as a tensor, computed from the outputs with torch")
    return loss
