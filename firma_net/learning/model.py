"""Any torch module, seen as one flat vector: the extractor's tensors and then the head's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import make_module, seeded, users_code
from firma_net.learning.memory import Layout
from firma_net.learning.samples import Samples
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Part, Vector
from firma_net.settings import nearest
from firma_net.streams import derive_seed


class Model:
    """Trainable parameters are views of `vector`. Buffers are copied, since a module may replace its own."""

    def __init__(self, settings: ModelSettings, shards: Shards, seed: int, device: torch.device) -> None:
        with seeded(derive_seed(seed, "first weights")):
            self.module = make_module(settings, shards.sample_shape, len(shards.classes)).cpu().eval()
            self.example = _fitting_example(self.module, shards)  # gives lazy layers their weights, too
            self._head_layers, head = _head(self.module, settings.private)
            norms = list(_norms(self.module))
            self._frozen_norms = {norm for frozen in _frozen(self.module) for norm in _norms(frozen)}
            for norm in norms:
                _accept_one_sample(norm)
            changing = self._changing_buffers()
        self._trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not self._trainable:
            raise InputError("the model has no parameter that can be trained")
        self._head = {parameter for parameter in self._trainable if parameter in head}
        buffers = dict(self.module.named_buffers())
        statistics = {buffers[name]: name for name in changing if buffers[name].is_floating_point()}
        self._counters = [name for name, buffer in buffers.items() if not buffer.is_floating_point()]
        self._counters = [name for name in self._counters if name in changing]

        tensors = sorted([*self._trainable, *statistics], key=head.__contains__)
        sizes = [tensor.numel() for tensor in tensors]
        head_size = sum(tensor.numel() for tensor in tensors if tensor in head)
        self.vector = torch.cat([tensor.detach().flatten() for tensor in tensors]).to(device)
        self.module.to(device)
        self._statistics: dict[str, Tensor] = {}
        for tensor, piece in zip(tensors, self.vector.split(sizes), strict=True):  # type: ignore[no-untyped-call]
            if tensor in statistics:
                self._statistics[statistics[tensor]] = piece.view(tensor.shape)
            else:
                tensor.data = piece.view(tensor.shape)
        self.layout = Layout(len(self.vector) - head_size, head_size, self.counters())

    def parameters(self, part: Part) -> list[Tensor]:
        return [
            each for each in self._trainable if part == "whole" or (each in self._head) == (part == "head")
        ]

    def load(self, vector: Vector, counters: dict[str, NDArray[Any]]) -> None:
        self.vector.copy_(torch.from_numpy(vector))
        for name, values in self._statistics.items():
            self.module.get_buffer(name).detach().copy_(values)
        for name, counter in counters.items():
            self.module.get_buffer(name).copy_(torch.from_numpy(counter))

    def weights(self) -> Vector:
        """Valid until the model next changes."""
        for name, values in self._statistics.items():
            values.copy_(self.module.get_buffer(name).detach())
        return self.vector.cpu().numpy()

    def counters(self) -> dict[str, NDArray[Any]]:
        return {name: self.module.get_buffer(name).cpu().numpy().copy() for name in self._counters}

    def train(self, part: Part) -> None:
        """Let `part` learn. The rest runs as in evaluation: no dropout, and its statistics stand still."""
        self._set_modes(part)
        learning = set(self.parameters(part))
        for parameter in self._trainable:
            parameter.requires_grad_(parameter in learning)

    def _set_modes(self, part: Part) -> None:
        self.module.train(part != "head")
        if part != "whole":
            for layer in self._head_layers:
                layer.train(part == "head")
        for norm in self._frozen_norms:
            norm.eval()

    def _changing_buffers(self) -> list[str]:
        """Found by trying, so that a constant table stays at home and a home-made running mean travels."""
        before = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self._set_modes("whole")
        with users_code(InputError, "the model fails in training mode"), torch.no_grad():
            self.module(self.example)
        # A norm's mean may by chance be that of the example.
        learning = {b for norm in _norms(self.module) if norm.training for b in norm.buffers()}
        changing = []
        for name, values in before.items():
            buffer = self.module.get_buffer(name)
            if buffer in learning or not torch.equal(buffer, values):
                changing.append(name)
                buffer.copy_(values)
        return changing


def _fitting_example(module: nn.Module, shards: Shards) -> Tensor:
    """A few samples in the shape that the module takes: as they are, flat, or with one channel."""
    shape, classes = shards.sample_shape, len(shards.classes)
    rows = np.arange(4) % len(shards.train.y)
    failures = []
    for attempt in dict.fromkeys([shape, (math.prod(shape),), (1, *shape)]):
        x = Samples(shards, shards.train, attempt, torch.device("cpu")).x(rows)
        try:
            with users_code(InputError, f"the model fails on {x.dtype} samples of shape {attempt}"):
                scores = module(x.clone())
            if isinstance(scores, Tensor) and scores.ndim == 2 and len(scores) == len(x):
                if scores.shape[1] >= classes:
                    return x
                raise InputError(f"the data has {classes} classes, but the model scores {scores.shape[1]}")
            got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(f"the model must return a tensor of shape {(len(x), classes)} here, not {got}")
        except InputError as failure:
            failures.append(failure)
    if len(shape) > 1:
        raise InputError(f"{failures[0]}\nWith flattened samples, {failures[1]}")
    raise failures[0]


def _head(module: nn.Module, private: tuple[str, ...] | None) -> tuple[list[nn.Module], set[Tensor]]:
    """The private layers, and every private tensor."""
    layers = dict(module.named_modules(remove_duplicate=False))
    parameters = dict(module.named_parameters(remove_duplicate=False))
    if private is None:
        learning = [name for name, each in layers.items() if _learns(each, recurse=False)]
        linear = [name for name, each in layers.items() if isinstance(each, nn.Linear) and _learns(each)]
        private = tuple((linear or learning)[-1:])
    for name in private:
        if name not in layers and name not in parameters:
            valid = [name for name, layer in layers.items() if name and _learns(layer)]
            raise InputError(f"model.private: the model has no layer '{name}'; {nearest(name, valid)}")
        if name in layers and not [*layers[name].parameters(), *layers[name].buffers()]:
            raise InputError(f"model.private: layer '{name}' is {layers[name]}, which has no weights")
    chosen = [layers[name] for name in private if name in layers]
    tensors = {tensor for layer in chosen for tensor in (*layer.parameters(), *layer.buffers())}
    return chosen, tensors | {parameters[name] for name in private if name in parameters}


def _learns(layer: nn.Module, recurse: bool = True) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters(recurse))


def _frozen(module: nn.Module) -> Iterator[nn.Module]:
    return (layer for layer in module.modules() if list(layer.parameters()) and not _learns(layer))


def _norms(module: nn.Module) -> Iterator[nn.Module]:
    return (layer for layer in module.modules() if getattr(layer, "track_running_stats", False))


def _accept_one_sample(norm: nn.Module) -> None:
    """One value a channel has no variance: such a batch is normalised by the running statistics."""
    forward = norm.forward

    def forward_any(x: Tensor) -> Any:
        training = norm.training
        norm.training = training and x.numel() > x.shape[1]
        try:
            return forward(x)
        finally:
            norm.training = training

    norm.forward = forward_any
