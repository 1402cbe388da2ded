"""A batch's gradients: by the dense fast path where it applies, and else by autograd."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from firma_net.learning import kernels
from firma_net.learning.dense import dense_gradients
from firma_net.learning.outputs import Logits
from firma_net.learning.tasks import Loss


class Gradients(Protocol):
    """Computes a batch's logits, and the gradients of its mean loss."""

    # Whether the module's own code runs. That code may depend on the training mode, draw random numbers,
    # replace its parameters, and need autograd.
    calls_module: bool

    def scores(self, x: Tensor) -> Tensor:
        """The last layer's output, from a forward pass with no gradients."""

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        """One contiguous gradient for each of the parameters being trained."""


def stack_of(module: nn.Module) -> list[nn.Module]:
    """The layers of a plain Sequential, with nested ones flattened. Any other module is one layer."""
    if type(module) is nn.Sequential and not _has_hooks(module):
        return [layer for child in module for layer in stack_of(child)]
    return [module]


def gradients_of(
    layers: list[nn.Module],
    parameters: list[Tensor],
    example: Tensor,
    logits: Logits | None = None,
    loss: Loss | None = None,
    lay_out: Callable[[Tensor], Tensor] | None = None,
) -> Gradients:
    """The fastest implementation that is correct for `layers` on inputs like `example`.

    `logits` extracts the logits from the last layer's output. Without a `loss`, it is plain cross-entropy.
    `lay_out` puts a batch into the memory layout that suits the layers.
    """
    single_logit = logits is not None and logits.width <= 1
    has_hooks = any(map(_has_hooks, layers))
    if not (single_logit or has_hooks or loss) and (dense := dense_gradients(layers, parameters, example)):
        return dense
    steps = [
        _fast_linear(layer) if type(layer) is nn.Linear and not _has_hooks(layer) else layer
        for layer in layers
    ]
    if lay_out:
        steps.insert(0, lay_out)
    if logits:
        steps.append(logits)
    return Autograd(lambda x: reduce(lambda x, step: step(x), steps, x), parameters, loss)


def _fast_linear(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
    def forward(x: Tensor) -> Tensor:
        # A custom autograd function has overhead, so the product must be four times as large to gain.
        large = x.ndim == 2 and kernels.is_large(x, len(x) * layer.weight.numel() // 4)
        output: Tensor = _LargeLinear.apply(x, layer.weight, layer.bias) if large else layer(x)  # type: ignore[no-untyped-call]
        return output

    return forward


class _LargeLinear(torch.autograd.Function):
    """A linear layer that uses oneDNN's matrix product in both passes."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return kernels.linear(x, weight, bias, large=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        return (
            kernels.linear(gradient, weight.t(), None, large=True) if for_x else None,
            kernels.linear(gradient.t(), x.t(), None, large=True) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _has_hooks(layer: nn.Module) -> bool:
    """Whether hooks or a replaced `forward` may change what the layer's class computes."""
    hooks = [value for name, value in vars(layer).items() if name.endswith("_hooks")]
    return any(hooks) or "forward" in vars(layer)


class Autograd:
    """Computes the gradients of any model."""

    calls_module = True

    def __init__(
        self, forward: Callable[[Tensor], Tensor], parameters: list[Tensor], loss: Loss | None = None
    ) -> None:
        self._forward, self._parameters = forward, parameters
        self._loss: Loss = loss or nn.functional.cross_entropy

    @torch.no_grad()
    def scores(self, x: Tensor) -> Tensor:
        return self._forward(x)

    def __call__(self, x: Tensor, y: Tensor) -> Sequence[Tensor | None]:
        loss = self._loss(self._forward(x), y)
        if not loss.requires_grad:
            return [None] * len(self._parameters)
        found: Sequence[Tensor | None] = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        return [None if gradient is None else gradient.to_dense().contiguous() for gradient in found]
