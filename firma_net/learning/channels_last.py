"""Decides whether a model gets its images channels last, which makes convolutions faster.

A model's own code may not expect that layout, so a probe batch decides. It is never timed, since the choice
changes the last digits of results, and those must repeat.
"""

import torch
from torch import Tensor

from firma_net.learning.factory import seeded
from firma_net.learning.model import Model

TOLERANCE = 1e-3  # of a tensor's norm; another order of summation changes far less


def to_channels_last(x: Tensor) -> Tensor:
    """Unlike `contiguous`, it also marks an image with one channel as such."""
    return torch.empty_like(x, memory_format=torch.channels_last).copy_(x)


def suits_channels_last(model: Model, example: Tensor) -> bool:
    """Whether the model has convolutions, and gives the same logits and gradients in both layouts."""
    if example.ndim != 4 or not any(weight.ndim == 4 for weight in model.module.parameters()):
        return False
    weights, counters = model.weights().copy(), model.counters()
    try:
        # Dropout draws its mask in the order of memory, so training mode only has to run.
        model.train("whole")
        _logits_and_gradients(model, to_channels_last(example))
        model.load(weights, counters)
        model.module.eval()
        usual, other = (_logits_and_gradients(model, x) for x in (example.clone(), to_channels_last(example)))
    except Exception:  # most often from `view`, which needs the usual layout
        return False
    finally:
        model.load(weights, counters)
    return all(a.dist(b) <= TOLERANCE * a.norm() for a, b in zip(usual, other, strict=True))


def _logits_and_gradients(model: Model, x: Tensor) -> tuple[Tensor, Tensor]:
    with seeded(0), torch.enable_grad():
        logits = model.logits(model.module(x))
        found = torch.autograd.grad(
            logits, model.parameters("whole"), torch.rand_like(logits), allow_unused=True
        )
    return logits.detach(), torch.cat([each.to_dense().flatten() for each in found if each is not None])
