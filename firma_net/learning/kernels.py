"""The only module that calls torch's private operators. Tests compare each with its public equivalent.

They are used for speed. On AMD hosts with AVX-512, oneDNN's matrix product is twice as fast as the default
one; with AVX2 it is a fifth slower. The public way to the fused updates, `torch.optim`, imports the compiler
stack, which takes seconds.
"""

from typing import Any

import torch
from torch import Tensor

_ONEDNN = (
    torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_ONEDNN_GAINS = _ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
_onednn_linear: Any = torch.ops.mkldnn._linear_pointwise.default if _ONEDNN else None
_linear = torch.nn.functional.linear
_relu_backward = torch.ops.aten.threshold_backward.grad_input
_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


def uses_onednn(x: Tensor) -> bool:
    return _ONEDNN_GAINS and x.is_cpu


def is_large(x: Tensor, multiplications: int) -> bool:
    """Whether a product goes to oneDNN, which must be large enough to repay oneDNN's set-up."""
    return multiplications >= 1 << 21 and uses_onednn(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, large: bool) -> Tensor:
    """x · weightᵀ + bias, contiguous."""
    product: Tensor = _onednn_linear(x, weight, bias, "none", (), "") if large else _linear(x, weight, bias)
    return product


def relu_backward_(gradient: Tensor, output: Tensor) -> None:
    _relu_backward(gradient, output, 0, grad_input=gradient)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the mean and reciprocal standard deviation that the backward pass needs."""
    return torch.native_layer_norm(x, weight.shape, weight, bias, eps)


def layer_norm_backward(
    gradient: Tensor, x: Tensor, mean: Tensor, reciprocal: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of x, weight and bias."""
    return tuple(_layer_norm_backward(gradient, x, weight.shape, mean, reciprocal, weight, bias, (True,) * 3))


def adam_(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    step: Tensor,
    rate: float,
    beta: float,
    weight_decay: float,
    *,
    decoupled: bool,
) -> None:
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(
        weights,
        gradients,
        means,
        squares,
        [],  # AMSGrad's maxima
        [step] * len(weights),
        lr=rate,
        beta1=beta,
        beta2=0.999,
        eps=1e-8,
        weight_decay=weight_decay,
        amsgrad=False,
        maximize=False,
    )


def sgd_(
    weights: list[Tensor],
    gradients: list[Tensor],
    velocities: list[Tensor],
    rate: float,
    momentum: float,
    weight_decay: float,
) -> None:
    torch._fused_sgd_(
        weights,
        gradients,
        velocities if momentum else [],
        lr=rate,
        momentum=momentum,
        weight_decay=weight_decay,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )


def add_scaled_difference(
    gradients: list[Tensor], weights: list[Tensor], anchors: list[Tensor], scale: float
) -> list[Tensor]:
    """gradients + scale · (weights − anchors), contiguous."""
    sums = torch._foreach_add(gradients, torch._foreach_sub(weights, anchors), alpha=scale)
    return [each.contiguous() for each in sums]


def clipped(gradients: list[Tensor], most: float) -> list[Tensor]:
    """As `clip_grad_norm_` leaves them."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    return list(torch._foreach_mul(gradients, (most / (norm + 1e-6)).clamp(max=1)))
