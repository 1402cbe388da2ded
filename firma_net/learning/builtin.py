"""The built-in models as lists of layers, so that their sizes can be computed without torch."""

import math
from dataclasses import dataclass

from firma_net.errors import InputError
from firma_net.learning.settings import ModelSettings

CHANNELS = (16, 32)
MAX_PARAMETERS = 10**9


@dataclass(frozen=True)
class LayerSpec:
    name: str  # of a class in torch.nn
    arguments: tuple[int, ...] = ()
    parameters: int = 0
    operations: int = 0  # of one sample's forward pass; as in torch's counter, only products count


def layers(model: ModelSettings, sample_shape: tuple[int, ...], classes: int) -> list[LayerSpec]:
    """The model's layers in order. The last one is the head."""
    assert model.hidden is not None
    stack, width = _convolutions(sample_shape) if model.kind == "cnn" else ([], math.prod(sample_shape))
    stack.append(LayerSpec("Flatten"))
    for depth, outputs in enumerate(model.hidden):
        stack.append(_linear(width, outputs))
        if model.layer_norm and depth < max(len(model.hidden) - 1, 1):
            stack.append(LayerSpec("LayerNorm", (outputs,), parameters=2 * outputs))
        stack.append(LayerSpec("ReLU"))
        width = outputs
    stack.append(_linear(width, classes))
    if (size := sum(layer.parameters for layer in stack)) > MAX_PARAMETERS:
        raise InputError(
            f"model.hidden gives {size:,} parameters, and a built-in model may have {MAX_PARAMETERS:,}; "
            "estimate takes any size as model.parameters"
        )
    return stack


def _linear(inputs: int, outputs: int) -> LayerSpec:
    return LayerSpec(
        "Linear", (inputs, outputs), parameters=(inputs + 1) * outputs, operations=2 * inputs * outputs
    )


def channels_last_advice(sample_shape: tuple[int, ...]) -> str | None:
    """What to tell a user whose samples look like (height, width, channels)."""
    if len(sample_shape) != 3:
        return None
    height, width, channels = sample_shape
    if channels >= min(height, width) or not (channels <= 4 < height or height == width):
        return None
    return (
        f"samples of shape {sample_shape} seem to have their channels last, and a convolution needs channels "
        f"first, {(channels, height, width)}; save the images as x.transpose(0, 3, 1, 2)"
    )


def _convolutions(sample_shape: tuple[int, ...]) -> tuple[list[LayerSpec], int]:
    """Two blocks that each halve the image's sides, and the number of features that they output."""
    if advice := channels_last_advice(sample_shape):
        raise InputError(f"model.kind cnn: {advice}")
    if len(sample_shape) not in (2, 3) or min(sample_shape[-2:]) < 4:
        raise InputError(
            "model.kind cnn needs images (channels, height, width) of at least 4 × 4 pixels, but a sample "
            f"has the shape {sample_shape}; use mlp, or a factory"
        )
    inputs, height, width = (1, *sample_shape)[-3:]
    stack = []
    for outputs in CHANNELS:
        weights = 9 * inputs * outputs
        convolution = LayerSpec(
            "Conv2d",
            (inputs, outputs, 3, 1, 1),
            parameters=weights + outputs,
            operations=2 * weights * height * width,
        )
        stack += [convolution, LayerSpec("MaxPool2d", (2,)), LayerSpec("ReLU")]
        inputs, height, width = outputs, height // 2, width // 2
    return stack, inputs * height * width
