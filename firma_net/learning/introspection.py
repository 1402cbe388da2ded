"""Finds a torch module's input format, its head's layers, and the buffers that training changes."""

import math
import re
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.builtin import channels_last_advice
from firma_net.learning.factory import users_code
from firma_net.learning.norms import running_norms
from firma_net.learning.outputs import Logits
from firma_net.learning.samples import SampleTensors
from firma_net.settings import nearest


def pass_by_keyword(module: nn.Module, names: tuple[str, ...]) -> None:
    """The module then takes a batch's stacked inputs as keyword arguments, such as `attention_mask`."""

    def unstack(_: nn.Module, inputs: tuple[Tensor, ...], __: object) -> tuple[tuple[()], dict[str, Tensor]]:
        return (), {name: part.contiguous() for name, part in zip(names, inputs[0].unbind(1), strict=True)}

    module.register_forward_pre_hook(unstack, with_kwargs=True)


def find_example_input(module: nn.Module, shards: Shards) -> tuple[Tensor, Logits]:
    """Finds a batch that the module accepts: in the samples' own shape, flattened, or with a channel axis."""
    shape, dtypes = shards.sample_shape, _input_types(module, shards)
    failures: dict[str, str] = {}  # keyed by cause, so that each is reported once
    for attempt in dict.fromkeys(
        [shape] if shards.input_names else [shape, (math.prod(shape),), (1, *shape)]
    ):
        for dtype in dtypes:
            x = _example(shards, attempt, dtype)
            try:
                with users_code(InputError, f"the model fails on {dtype} samples of shape {attempt}"):
                    return x, Logits(module, module(x.clone()), len(x), shards)
            except InputError as failure:
                if len(attempt) <= len(shape) and dtype == dtypes[0]:
                    failures.setdefault(str(failure).splitlines()[-1], str(failure))
    lines = list(failures.values())
    if advice := channels_last_advice(shape):
        lines.append(advice)
    if shards.train.x is None:
        lines.append("data.sample_shape gives the shape of a sample")
    raise InputError("\n".join(lines))


def _input_types(module: nn.Module, shards: Shards) -> list[torch.dtype]:
    """The types in which the samples can be given, with the likelier first."""
    x = shards.train.x
    scaled = shards.scale is not None and (np.any(shards.scale != 1) or np.any(shards.shift))
    if scaled or (x is not None and x.dtype.kind == "f"):
        return [torch.float32]
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
        return [torch.int64, torch.float32]
    return [torch.float32, torch.int64]


def _example(shards: Shards, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    rows = np.arange(4) % len(shards.train.y)
    if shards.train.x is None:
        return torch.ones((len(rows), *shape), dtype=dtype)  # token 0 is often padding
    return SampleTensors(shards, shards.train, shape, dtype, torch.device("cpu")).x(rows)


def output_layers(module: nn.Module, logits: Logits) -> tuple[str, ...]:
    """The names of the trainable layers that produce the logits. Parallel layers are all returned.

    A weight matrix with a row for each logit ranks first, then any other matrix, then a vector such as a
    temperature or a norm's scale. A tie goes to the layer nearest to the logits in the autograd graph.
    """
    layers = dict(module.named_modules(remove_duplicate=False))
    parameters = dict(module.named_parameters(remove_duplicate=False))

    def rank(name: str) -> tuple[bool, bool, int]:
        weight, layer = parameters[name], layers[_owner(name)]
        if isinstance(layer, nn.Linear):
            is_matrix, sides = weight.ndim > 1, [layer.out_features]
        else:
            is_matrix, sides = weight.ndim > 1 and weight.numel() > logits.width, list(weight.shape[:2])
        return is_matrix, is_matrix and logits.width in sides, -logits.distances[weight]

    ranks = {name: rank(name) for name in parameters if parameters[name] in logits.distances}
    best = max(ranks.values(), default=None)
    names = []
    for name in (name for name in ranks if ranks[name] == best):
        owner = _owner(name)
        siblings = [other for other in ranks if _owner(other) == owner]
        layer = layers[owner]
        is_container = isinstance(layer, nn.ParameterList | nn.ParameterDict) or any(
            _owner(other) for other, _ in layer.named_parameters()
        )
        if owner and not is_container:
            names.append(owner)
            continue
        for each in siblings:
            if each == name or parameters[each].numel() == logits.width:  # a bare weight, and its bias
                names.append(re.sub(r"(\bparametrizations\.\w+)\..*", r"\1", each))
    return tuple(dict.fromkeys(names))


def _owner(parameter: str) -> str:
    """The name of a parameter's layer. A parametrization holds the parameters of the layer above it."""
    return re.sub(r"(^|\.)(parametrizations\..*|[^.]*)$", "", parameter, count=1)


def head(module: nn.Module, private: tuple[str, ...]) -> tuple[list[nn.Module], set[Tensor]]:
    """The layers that `private` names, and all the tensors that it covers."""
    layers = dict(module.named_modules(remove_duplicate=False))
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name in private:
        if name not in layers and name not in parameters:
            valid = [name for name, layer in layers.items() if name and _is_trainable(layer)]
            raise InputError(f"model.private: the model has no layer '{name}'; {nearest(name, valid)}")
        if name in layers and not [*layers[name].parameters(), *layers[name].buffers()]:
            raise InputError(f"model.private: layer '{name}' is {layers[name]}, which has no weights")
    chosen = [layers[name] for name in private if name in layers]
    tensors = {tensor for layer in chosen for tensor in (*layer.parameters(), *layer.buffers())}
    return chosen, tensors | {parameters[name] for name in private if name in parameters}


def frozen_norms(module: nn.Module) -> set[nn.Module]:
    frozen = (layer for layer in module.modules() if list(layer.parameters()) and not _is_trainable(layer))
    return {norm for layer in frozen for norm in running_norms(layer)}


def get_buffer(module: nn.Module, name: str) -> Tensor:
    """Does what `Module.get_buffer` does, which TorchScript modules lack."""
    buffer: Tensor = attrgetter(name)(module)
    return buffer


def training_pass(module: nn.Module, example: Tensor, logits: Logits) -> list[str]:
    """Runs a forward pass in training mode, and returns the names of the buffers that it changes.

    Such buffers, like a custom running mean, are sent with the weights; constant ones are not. The pass also
    gives `logits` the output of training mode.
    """
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    weights = {parameter: parameter.data for parameter in module.parameters() if parameter.requires_grad}
    for parameter, values in weights.items():  # spectral norm's vectors may move only once the weights do
        parameter.data = values * (1 + 0.1 * torch.rand_like(values))
    with users_code(InputError, "the model fails in training mode"):
        logits.add_training_output(module(example.clone()))
    for parameter, values in weights.items():
        parameter.data = values
    # Running statistics always count, even if this example happens to leave them unchanged.
    learning = {buffer for norm in running_norms(module) if norm.training for buffer in norm.buffers()}
    changing = []
    for name, values in before.items():
        buffer = get_buffer(module, name)
        if buffer in learning or not torch.equal(buffer, values):
            changing.append(name)
            buffer.detach().copy_(values.detach())
    return changing


def _is_trainable(layer: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters())
