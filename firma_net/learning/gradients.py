"""Two ways to a batch's gradients of cross-entropy: autograd for any model, and by hand for dense stacks."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from firma_net.learning.dense import LAYERS, DenseStack


class Gradients(Protocol):
    def scores(self, x: Tensor) -> Tensor:
        """The forward pass alone."""

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        """One contiguous gradient for each of the parameters being trained."""


def stack_of(module: nn.Module) -> list[nn.Module]:
    """The layers that `module` applies in turn: itself, unless it is a plain Sequential."""
    if type(module) is nn.Sequential and not _has_hooks(module):
        return [layer for child in module for layer in stack_of(child)]
    return [module]


def gradients_of(layers: list[nn.Module], parameters: list[Tensor], example: Tensor) -> Gradients:
    """The fastest way that is right for these layers, on inputs like `example`."""
    flattens = type(layers[0]) is nn.Flatten and (layers[0].start_dim, layers[0].end_dim) == (1, -1)
    dense = layers[flattens:]
    weights = [parameter for layer in dense for parameter in layer.parameters()]
    if (
        (flattens or example.ndim == 2)
        and all(map(_is_dense, dense))
        and not any(map(_has_hooks, layers))
        and [type(layer) for layer in dense[:1]] == [nn.Linear]
        and len(set(weights)) == len(weights)
    ):
        return DenseStack(dense, parameters)
    module = nn.Sequential(*layers)
    # Convolutions and pooling are faster with channels last. Users' own layers may not expect that.
    if example.ndim == 4 and all(type(layer).__module__.startswith("torch.nn") for layer in module.modules()):
        return Autograd(lambda x: module(_channels_last(x)), parameters)
    return Autograd(module, parameters)


def _channels_last(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.channels_last).copy_(x)


def _is_dense(layer: nn.Module) -> bool:
    if type(layer) is nn.LayerNorm:
        return layer.bias is not None
    return type(layer) in LAYERS


def _has_hooks(layer: nn.Module) -> bool:
    """Whether the layer may do more than its class says."""
    hooks = [value for name, value in vars(layer).items() if name.endswith("_hooks")]
    return any(hooks) or "forward" in vars(layer)


class Autograd:
    def __init__(self, forward: Callable[[Tensor], Tensor], parameters: list[Tensor]) -> None:
        self._forward, self._parameters = forward, parameters

    @torch.no_grad()
    def scores(self, x: Tensor) -> Tensor:
        return self._forward(x)

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        loss = nn.functional.cross_entropy(self._forward(x), y)
        if not loss.requires_grad:
            return [None] * len(self._parameters)
        found: Sequence[Tensor | None] = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        return [None if gradient is None else gradient.to_dense().contiguous() for gradient in found]
