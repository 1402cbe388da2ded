"""Adam, AdamW and SGD with momentum, as in `torch.optim`, with their state in flat vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from firma_net.learning import kernels
from firma_net.learning.memory import Moments
from firma_net.learning.model import Model
from firma_net.learning.trainer import Phase


class FusedOptimizer:
    """Continues from the state in `moments`, and writes it back on `save`."""

    def __init__(self, model: Model, phase: Phase, moments: Moments) -> None:
        self._phase, self._moments = phase, moments
        self._saved = torch.from_numpy(moments.use_for(phase.optimizer))
        self._state = self._saved.to(model.vector.device)  # on the CPU, the same memory
        self._steps = int(moments.steps[0])
        self._steps_tensor = self._state.new_empty(())
        weights = [parameter.detach() for parameter in model.parameters(phase.part)]
        start = model.layout.extractor_size if phase.part == "head" else 0
        # The weights, and views of each vector of state that are laid out like them.
        self._tensors = [weights] + [
            [self._state.as_strided(w.shape, w.stride(), at - start + w.storage_offset()) for w in weights]
            for at in range(0, self._state.numel(), self._state.shape[1])
        ]
        if phase.proximal:
            self._tensors.append([w.clone() for w in weights])

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """A parameter with no gradient stays as it is."""
        present, tensors = [gradient for gradient in gradients if gradient is not None], self._tensors
        if not present:
            return
        if len(present) < len(gradients):
            tensors = [[t for t, g in zip(row, gradients, strict=True) if g is not None] for row in tensors]
        phase = self._phase
        if phase.proximal:
            present = kernels.add_scaled_difference(present, tensors[0], tensors[-1], phase.proximal)
        if phase.clip:
            present = kernels.clipped(present, phase.clip)
        self._steps += 1
        rates = phase.learning_rate, phase.momentum, phase.weight_decay
        if phase.optimizer == "sgd":
            kernels.sgd_(tensors[0], present, tensors[1], *rates)
        else:
            steps, decoupled = self._steps_tensor.fill_(self._steps), phase.optimizer == "adamw"
            kernels.adam_(tensors[0], present, tensors[1], tensors[2], steps, *rates, decoupled=decoupled)

    def save(self) -> None:
        self._moments.steps[0] = self._steps
        self._saved.copy_(self._state)
