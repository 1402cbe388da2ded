"""Adam and SGD with momentum, as in `torch.optim`, on state that lies in flat vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from firma_net.learning import kernels
from firma_net.learning.memory import Moments
from firma_net.learning.model import Model
from firma_net.learning.trainer import Phase


class Optimizer:
    """Works in place on `moments` where the model is on the CPU; otherwise `save` brings them back."""

    def __init__(self, model: Model, phase: Phase, moments: Moments) -> None:
        self._phase, self._moments = phase, moments
        device = model.vector.device
        self._steps = torch.zeros((), device=device)
        self._flat = torch.from_numpy(moments.use_for(phase.optimizer)).to(device)
        weights = [parameter.detach() for parameter in model.parameters(phase.part)]
        start = model.layout.extractor_size if phase.part == "head" else 0
        places = [(int(weight.storage_offset()) - start, weight) for weight in weights]
        self._tensors = [weights]
        self._tensors += [
            [flat[at : at + w.numel()].view(w.shape) for at, w in places] for flat in self._flat
        ]

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """A parameter with no gradient stays as it is."""
        present, tensors = [gradient for gradient in gradients if gradient is not None], self._tensors
        if len(present) < len(gradients):
            tensors = [[t for t, g in zip(row, gradients, strict=True) if g is not None] for row in tensors]
        if not present:
            return
        rate, momentum = self._phase.learning_rate, self._phase.momentum
        self._moments.steps[0] += 1
        if self._phase.optimizer == "adam":
            self._steps.fill_(int(self._moments.steps[0]))
            kernels.adam_(tensors[0], present, tensors[1], tensors[2], self._steps, rate, momentum)
        else:
            kernels.sgd_(tensors[0], present, tensors[1], rate, momentum)

    def save(self) -> None:
        if not self._flat.is_cpu:
            torch.from_numpy(self._moments.use_for(self._phase.optimizer)).copy_(self._flat)
