"""Finding out what a torch module takes, which of its layers are the head, and what training changes."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import users_code
from firma_net.learning.samples import Samples
from firma_net.settings import nearest


def fitting_example(module: nn.Module, shards: Shards) -> Tensor:
    """A few samples in the shape that the module takes: as they are, flat, or with one channel."""
    shape, classes = shards.sample_shape, len(shards.classes)
    rows = np.arange(4) % len(shards.train.y)
    failures: dict[str, str] = {}  # by cause, so that each is told once
    for attempt in dict.fromkeys([shape, (math.prod(shape),), (1, *shape)]):
        x = Samples(shards, shards.train, attempt, torch.device("cpu")).x(rows)
        try:
            with users_code(InputError, f"the model fails on {x.dtype} samples of shape {attempt}"):
                _check_scores(module(x.clone()), len(x), classes)
        except InputError as failure:
            if len(attempt) <= len(shape):
                failures.setdefault(str(failure).splitlines()[-1], str(failure))
        else:
            return x
    raise InputError("\n".join(failures.values()))


def _check_scores(scores: object, samples: int, classes: int) -> None:
    got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
    if not isinstance(scores, Tensor) or scores.shape[:-1] != (samples,) or scores.shape[1] < classes:
        raise InputError(
            f"the model must return one score for each of the {classes} classes: "
            f"a tensor of shape {(samples, classes)} for {samples} samples, not {got}"
        )


def last_linear(module: nn.Module, example: Tensor) -> tuple[str, ...]:
    """The name of the trainable linear layer that is applied last; failing that, of any trainable layer."""
    names = {layer: name for name, layer in module.named_modules()}
    order = list(names)
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: order.append(layer)):
        module(example.clone())
    order = [layer for layer in order if layer in names]
    linear = [layer for layer in order if isinstance(layer, nn.Linear) and _learns(layer)]
    others = [layer for layer in order if _learns(layer, recurse=False)]
    return tuple(names[layer] for layer in (linear or others)[-1:])


def head(module: nn.Module, private: tuple[str, ...]) -> tuple[list[nn.Module], set[Tensor]]:
    """The private layers, and every private tensor."""
    layers = dict(module.named_modules(remove_duplicate=False))
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name in private:
        if name not in layers and name not in parameters:
            valid = [name for name, layer in layers.items() if name and _learns(layer)]
            raise InputError(f"model.private: the model has no layer '{name}'; {nearest(name, valid)}")
        if name in layers and not [*layers[name].parameters(), *layers[name].buffers()]:
            raise InputError(f"model.private: layer '{name}' is {layers[name]}, which has no weights")
    chosen = [layers[name] for name in private if name in layers]
    tensors = {tensor for layer in chosen for tensor in (*layer.parameters(), *layer.buffers())}
    return chosen, tensors | {parameters[name] for name in private if name in parameters}


def norms(module: nn.Module) -> list[nn.Module]:
    """The layers that keep running statistics."""
    return [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]


def frozen_norms(module: nn.Module) -> set[nn.Module]:
    frozen = (layer for layer in module.modules() if list(layer.parameters()) and not _learns(layer))
    return {norm for layer in frozen for norm in norms(layer)}


def changing_buffers(module: nn.Module, example: Tensor) -> list[str]:
    """Found by trying, so that a constant table stays at home and a home-made running mean travels."""
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with users_code(InputError, "the model fails in training mode"), torch.no_grad():
        module(example.clone())
    # A norm's mean may by chance be that of the example.
    learning = {buffer for norm in norms(module) if norm.training for buffer in norm.buffers()}
    changing = []
    for name, values in before.items():
        buffer = module.get_buffer(name)
        if buffer in learning or not torch.equal(buffer, values):
            changing.append(name)
            buffer.copy_(values)
    return changing


def _learns(layer: nn.Module, recurse: bool = True) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters(recurse))
