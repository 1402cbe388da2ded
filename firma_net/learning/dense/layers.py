"""The forward and backward passes of Linear, LayerNorm and ReLU.

Activations have the usual shape (batch, features), but are stored feature-major unless a LayerNorm needs them
otherwise. The matrix products then read weights and gradients without a transposed copy.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from firma_net.learning import kernels

# The key is a parameter's index among those being trained, or None for a frozen parameter.
GradientsByIndex = dict[int | None, Tensor]


class DenseLayer:
    indices: tuple[int | None, int | None] = None, None  # of weight and bias
    before_norm = False
    needs_input_gradient = False

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def backward(self, gradient: Tensor, gradients: GradientsByIndex) -> Tensor:
        """Stores the parameters' gradients in `gradients`, and returns the input's gradient."""
        raise NotImplementedError


class DenseReLU(DenseLayer):
    def forward(self, x: Tensor) -> Tensor:
        self._output = x.relu_()
        return x

    def backward(self, gradient: Tensor, gradients: GradientsByIndex) -> Tensor:
        kernels.relu_backward_(gradient, self._output)
        return gradient


class DenseLinear(DenseLayer):
    def __init__(self, layer: nn.Linear, indices: dict[Tensor, int]) -> None:
        self.indices = indices.get(layer.weight), indices.get(layer.bias)
        self._weight = layer.weight.detach()
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._transposed, self._size = self._weight.t(), self._weight.numel()
        self._bias_column = None if self._bias is None else self._bias.unsqueeze(1)
        self._inputs = layer.in_features

    def forward(self, x: Tensor) -> Tensor:
        self._input, batch = x, x.shape[0]
        self._large = large = kernels.is_large(x, batch * self._size)
        # A norm needs batch-major input, so either the weights or the outputs get a transposed copy.
        # Copying the weights is cheaper, unless they far outnumber the outputs.
        if self.before_norm and self._inputs < 8 * batch:
            return kernels.linear(x, self._weight, self._bias, large)
        by_feature = kernels.linear(self._weight, x, None, large)
        return (by_feature if self._bias_column is None else by_feature.add_(self._bias_column)).t()

    def backward(self, gradient: Tensor, gradients: GradientsByIndex) -> Tensor:
        (weight, bias), by_feature = self.indices, gradient.t()
        if weight is not None:
            gradients[weight] = kernels.linear(by_feature, self._input.t(), None, self._large)
        if bias is not None:
            gradients[bias] = gradient.sum(0)
        if not self.needs_input_gradient:
            return gradient
        if self._large or self._input.is_contiguous():
            return kernels.linear(gradient, self._transposed, None, self._large)
        return torch.mm(self._transposed, by_feature).t()


class DenseLayerNorm(DenseLayer):
    def __init__(self, layer: nn.LayerNorm, indices: dict[Tensor, int]) -> None:
        self.indices = indices.get(layer.weight), indices.get(layer.bias)
        self._affine, self._eps = (layer.weight.detach(), layer.bias.detach()), layer.eps

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        output, mean, reciprocal = kernels.layer_norm(x, *self._affine, self._eps)
        self._saved = x, mean, reciprocal, *self._affine
        return output

    def backward(self, gradient: Tensor, gradients: GradientsByIndex) -> Tensor:
        weight, bias = self.indices
        gradient, gradients[weight], gradients[bias] = kernels.layer_norm_backward(gradient, *self._saved)
        return gradient


LAYERS: dict[type, Callable[..., DenseLayer]] = {
    nn.ReLU: lambda layer, indices: DenseReLU(),
    nn.Linear: DenseLinear,
    nn.LayerNorm: DenseLayerNorm,
}
