"""Finds the normalisation layers that keep running statistics, and lets BatchNorm accept a batch of one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from firma_net.learning.gradients import Gradients


def running_norms(module: nn.Module) -> list[nn.Module]:
    """The layers that keep running statistics."""
    return [layer for layer in module.modules() if _has_statistics(layer)]


def needs_pairs(module: nn.Module) -> bool:
    """Whether the module has a BatchNorm that `accept_one_sample` cannot patch."""
    return any(
        _is_batch_norm(layer) and (isinstance(layer, torch.jit.ScriptModule) or not _has_statistics(layer))
        for layer in module.modules()
    )


def accept_one_sample(norm: nn.Module) -> None:
    """Patches `norm` to use its running statistics when a batch has only one value for each channel."""
    if isinstance(norm, torch.jit.ScriptModule):  # compiled code would not call the new method
        return
    forward = norm.forward

    def forward_any(x: Tensor) -> Any:
        training = norm.training
        norm.training = training and x.numel() > x.shape[1]
        try:
            return forward(x)
        finally:
            norm.training = training

    norm.forward = forward_any


class PairedGradients:
    """Duplicates the sample in a batch of one, so that BatchNorm accepts it. The mean loss is the same."""

    calls_module = True

    def __init__(self, gradients: Gradients, module: nn.Module) -> None:
        self._gradients, self._norms = gradients, running_norms(module)

    def scores(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return self._gradients.scores(x)
        return self._gradients.scores(torch.cat([x, x]))[:1]

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        if len(x) > 1:
            return self._gradients(x, y)
        with self._running_statistics():
            return self._gradients(torch.cat([x, x]), torch.cat([y, y]))

    @contextmanager
    def _running_statistics(self) -> Iterator[None]:
        """Freezes the running statistics, so that the pair's zero variance does not enter them."""
        training = [norm for norm in self._norms if norm.training]
        for norm in training:
            norm.eval()
        try:
            yield
        finally:
            for norm in training:
                norm.train()


def _is_batch_norm(layer: nn.Module) -> bool:
    if isinstance(layer, torch.jit.ScriptModule):
        return "BatchNorm" in getattr(layer, "original_name", "")
    return isinstance(layer, nn.modules.batchnorm._BatchNorm)


def _has_statistics(layer: nn.Module) -> bool:
    if _is_batch_norm(layer):  # a saved TorchScript module has lost `track_running_stats`
        return getattr(layer, "running_mean", None) is not None
    return getattr(layer, "track_running_stats", False)
