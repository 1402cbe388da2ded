"""Two ways to a batch's gradients of cross-entropy: autograd for any model, and by hand for dense stacks."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from firma_net.learning import kernels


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
    return type(layer) in (nn.Linear, nn.ReLU)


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


class DenseStack:
    """Linear, LayerNorm and ReLU layers, the first of them Linear, with no graph to build and walk."""

    def __init__(self, layers: list[nn.Module], parameters: list[Tensor]) -> None:
        places = {parameter: place for place, parameter in enumerate(parameters)}
        self._count = len(parameters)
        self._layers = [_DENSE[type(layer)](layer, places) for layer in layers]
        learning = [depth for depth, layer in enumerate(self._layers) if layer.learns]
        self._way_back = self._layers[learning[0] :][::-1] if learning else []

    def scores(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        gradient = self.scores(x).softmax(1)
        gradient.scatter_(1, y.unsqueeze(1), -1.0, reduce="add").div_(y.shape[0])
        found: dict[int | None, Tensor] = {}
        for layer in self._way_back:
            gradient = layer.backward(gradient, found, layer is not self._way_back[-1])
        return [found.get(place) for place in range(self._count)]


class _ReLU:
    learns = False

    def __init__(self, layer: nn.Module, places: dict[Tensor, int]) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        self._output = x.relu_()
        return x

    def backward(self, gradient: Tensor, found: dict[int | None, Tensor], onward: bool) -> Tensor:
        """Put the parameters' gradients in `found` by their places; return the input's, if `onward`."""
        kernels.relu_backward_(gradient, self._output)
        return gradient


class _Linear:
    def __init__(self, layer: nn.Linear, places: dict[Tensor, int]) -> None:
        self._weight = layer.weight.detach()
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._places = places.get(layer.weight), places.get(layer.bias)
        self.learns = self._places != (None, None)

    def forward(self, x: Tensor) -> Tensor:
        self._input = x
        return kernels.linear(x, self._weight, self._bias)

    def backward(self, gradient: Tensor, found: dict[int | None, Tensor], onward: bool) -> Tensor:
        weight, bias = self._places
        if weight is not None:
            found[weight] = kernels.linear(gradient.t(), self._input.t())
        if bias is not None:
            found[bias] = gradient.sum(0)
        return kernels.linear(gradient, self._weight.t()) if onward else gradient


class _LayerNorm:
    def __init__(self, layer: nn.LayerNorm, places: dict[Tensor, int]) -> None:
        self._affine, self._eps = (layer.weight.detach(), layer.bias.detach()), layer.eps
        self._places = places.get(layer.weight), places.get(layer.bias)
        self.learns = self._places != (None, None)

    def forward(self, x: Tensor) -> Tensor:
        output, mean, reciprocal = kernels.layer_norm(x, *self._affine, self._eps)
        self._saved = x, mean, reciprocal
        return output

    def backward(self, gradient: Tensor, found: dict[int | None, Tensor], onward: bool) -> Tensor:
        weight, bias = self._places
        gradient, found[weight], found[bias] = kernels.layer_norm_backward(
            gradient, *self._saved, *self._affine
        )
        return gradient


_DENSE: dict[type, Callable[..., _ReLU | _Linear | _LayerNorm]] = {
    nn.ReLU: _ReLU,
    nn.Linear: _Linear,
    nn.LayerNorm: _LayerNorm,
}
