"""The gradients of a stack of Linear, LayerNorm and ReLU layers, with no graph to build and walk.

Activations have the usual shape (batch, features), but lie in memory feature by feature wherever no LayerNorm
needs them otherwise. The products then read weights and gradients as they are, with no transposed copy.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from firma_net.learning import kernels

Found = dict[int | None, Tensor]  # gradients, by their parameters' places; None for those not being trained


class DenseStack:
    """The first layer is Linear, and no parameter appears twice."""

    def __init__(self, layers: list[nn.Module], parameters: list[Tensor]) -> None:
        places = {parameter: place for place, parameter in enumerate(parameters)}
        self._places = range(len(parameters))
        self._layers = [LAYERS[type(layer)](layer, places) for layer in layers]
        for layer, following in zip(self._layers, self._layers[1:], strict=False):
            layer.before_norm = isinstance(following, _LayerNorm)
        learning = [depth for depth, layer in enumerate(self._layers) if layer.places != (None, None)]
        self._way_back = self._layers[learning[0] :][::-1] if learning else []
        for layer in self._way_back[:-1]:
            layer.onward = True

    def scores(self, x: Tensor) -> Tensor:
        return self._padded_scores(x)[: x.shape[0]]

    def _padded_scores(self, x: Tensor) -> Tensor:
        """oneDNN keeps half a megabyte of code for each shape that it meets, so odd batches are filled up."""
        x, batch = x.flatten(1), x.shape[0]
        if batch > 8 and (missing := -batch % max(8, 1 << batch.bit_length() - 3)):
            x = nn.functional.pad(x, (0, 0, 0, missing))
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        by_class, batch = self._padded_scores(x).t().softmax(0), y.shape[0]
        if batch < by_class.shape[1]:
            by_class[:, batch:] = 0
        gradient = by_class.scatter_(0, y.unsqueeze(0), -1.0, reduce="add").div_(batch).t()
        found: Found = {}
        for layer in self._way_back:
            gradient = layer.backward(gradient, found)
        return list(map(found.get, self._places))


class _Layer:
    places: tuple[int | None, int | None] = None, None  # of weight and bias
    before_norm = False
    onward = False  # whether the gradient of its input is needed

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def backward(self, gradient: Tensor, found: Found) -> Tensor:
        """Put the parameters' gradients in `found`, and return that of the input."""
        raise NotImplementedError


class _ReLU(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        self._output = x.relu_()
        return x

    def backward(self, gradient: Tensor, found: Found) -> Tensor:
        kernels.relu_backward_(gradient, self._output)
        return gradient


class _Linear(_Layer):
    def __init__(self, layer: nn.Linear, places: dict[Tensor, int]) -> None:
        self.places = places.get(layer.weight), places.get(layer.bias)
        self._weight = layer.weight.detach()
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._transposed, self._size = self._weight.t(), self._weight.numel()
        self._bias_column = None if self._bias is None else self._bias.unsqueeze(1)
        self._inputs = layer.in_features

    def forward(self, x: Tensor) -> Tensor:
        self._input, batch = x, x.shape[0]
        self._large = large = kernels.is_large(x, batch * self._size)
        # Before a norm something must be copied: the weights, unless they far outnumber the outputs.
        if self.before_norm and self._inputs < 8 * batch:
            return kernels.linear(x, self._weight, self._bias, large)
        by_feature = kernels.linear(self._weight, x, None, large)
        return (by_feature if self._bias_column is None else by_feature.add_(self._bias_column)).t()

    def backward(self, gradient: Tensor, found: Found) -> Tensor:
        (weight, bias), by_feature = self.places, gradient.t()
        if weight is not None:
            found[weight] = kernels.linear(by_feature, self._input.t(), None, self._large)
        if bias is not None:
            found[bias] = gradient.sum(0)
        if not self.onward:
            return gradient
        if self._large or self._input.is_contiguous():
            return kernels.linear(gradient, self._transposed, None, self._large)
        return torch.mm(self._transposed, by_feature).t()


class _LayerNorm(_Layer):
    def __init__(self, layer: nn.LayerNorm, places: dict[Tensor, int]) -> None:
        self.places = places.get(layer.weight), places.get(layer.bias)
        self._affine, self._eps = (layer.weight.detach(), layer.bias.detach()), layer.eps

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        output, mean, reciprocal = kernels.layer_norm(x, *self._affine, self._eps)
        self._saved = x, mean, reciprocal, *self._affine
        return output

    def backward(self, gradient: Tensor, found: Found) -> Tensor:
        weight, bias = self.places
        gradient, found[weight], found[bias] = kernels.layer_norm_backward(gradient, *self._saved)
        return gradient


LAYERS: dict[type, Callable[..., _Layer]] = {
    nn.ReLU: lambda layer, places: _ReLU(),
    nn.Linear: _Linear,
    nn.LayerNorm: _LayerNorm,
}
