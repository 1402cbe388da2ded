"""Finds a model's sizes and operation counts. Only a factory's model needs torch for that."""

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.builtin import layers
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import ModelProfile


def profile_model(model: ModelSettings, shards: Shards | None) -> ModelProfile:
    """`shards` may be None for a model given by its size, and needs samples only for a factory."""
    if model.parameters and model.operations_per_sample:
        once = model.operations_per_sample
        return ModelProfile(
            extractor_size=model.parameters,
            head_size=0,
            forward_operations=once,
            step_operations={"head": once, "extractor": 3 * once, "whole": 3 * once},
        )
    assert shards
    if model.factory:
        from firma_net.learning.counting import count

        return count(model, shards)
    if shards.task == "next-token" or shards.input_names:
        raise InputError("no built-in model reads tokens; give your own with model.factory")
    *extractor, head = layers(model, shards.sample_shape, shards.outputs)
    products = [layer.operations for layer in (*extractor, head) if layer.operations]
    forward = sum(products)
    # A layer's weight gradient and input gradient each cost one forward pass. The first layer has no input
    # gradient.
    whole = 3 * forward - products[0]
    return ModelProfile(
        extractor_size=sum(layer.parameters for layer in extractor),
        head_size=head.parameters,
        forward_operations=forward,
        step_operations={
            "head": forward + head.operations,
            "extractor": whole - head.operations,
            "whole": whole,
        },
    )
