"""Recognises a stack of dense layers, and runs its forward and backward passes."""

from collections.abc import Sequence

from torch import Tensor, nn

from firma_net.learning import kernels
from firma_net.learning.dense.layers import LAYERS, DenseLayerNorm, GradientsByIndex


def dense_gradients(
    layers: list[nn.Module], parameters: list[Tensor], example: Tensor
) -> "DenseStack | None":
    """The fast path for `layers` on inputs like `example`, or None if it does not apply.

    The layers must have no hooks, since the fast path reads their weights and never calls them.
    """
    first = layers[0]
    if type(first) is nn.Flatten and (first.start_dim, first.end_dim) == (1, -1):
        layers = layers[1:]
    elif example.ndim != 2:
        return None
    if not layers or type(layers[0]) is not nn.Linear or not all(map(_is_supported, layers)):
        return None
    weights = [parameter for layer in layers for parameter in layer.parameters()]
    if len(set(weights)) < len(weights):  # tied weights would need their gradients summed
        return None
    return DenseStack(layers, parameters)


def _is_supported(layer: nn.Module) -> bool:
    if type(layer) is nn.LayerNorm:
        return layer.bias is not None
    return type(layer) in LAYERS


class DenseStack:
    """Computes the gradients of cross-entropy. The first layer is Linear, and no parameter appears twice."""

    calls_module = False

    def __init__(self, layers: list[nn.Module], parameters: list[Tensor]) -> None:
        indices = {parameter: index for index, parameter in enumerate(parameters)}
        self._indices = range(len(parameters))
        self._layers = [LAYERS[type(layer)](layer, indices) for layer in layers]
        for layer, following in zip(self._layers, self._layers[1:], strict=False):
            layer.before_norm = isinstance(following, DenseLayerNorm)
        # The backward pass stops at the first layer that is being trained.
        trained = [depth for depth, layer in enumerate(self._layers) if layer.indices != (None, None)]
        self._backward_layers = self._layers[trained[0] :][::-1] if trained else []
        for layer in self._backward_layers[:-1]:
            layer.needs_input_gradient = True

    def scores(self, x: Tensor) -> Tensor:
        return self._padded_scores(x)[: x.shape[0]]

    def _padded_scores(self, x: Tensor) -> Tensor:
        """Pads the batch to one of a few sizes, since oneDNN caches 0.5 MB of code for each shape."""
        x, batch = x.flatten(1), x.shape[0]
        if batch > 8 and kernels.uses_onednn(x) and (missing := -batch % max(8, 1 << batch.bit_length() - 3)):
            x = nn.functional.pad(x, (0, 0, 0, missing))
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        by_class, batch = self._padded_scores(x).t().softmax(0), y.shape[0]
        if batch < by_class.shape[1]:
            by_class[:, batch:] = 0
        # The gradient of the mean loss by the logits is (softmax − one-hot) / batch.
        gradient = by_class.scatter_(0, y.unsqueeze(0), -1.0, reduce="add").div_(batch).t()
        gradients: GradientsByIndex = {}
        for layer in self._backward_layers:
            gradient = layer.backward(gradient, gradients)
        return list(map(gradients.get, self._indices))
