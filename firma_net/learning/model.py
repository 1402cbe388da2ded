"""Any torch module, seen as one flat vector: the extractor's tensors and then the head's."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import RNNBase

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning import introspection
from firma_net.learning.factory import check_not_reused, make_module, seeded
from firma_net.learning.memory import VectorLayout
from firma_net.learning.norms import accept_one_sample, running_norms
from firma_net.learning.outputs import check_logits, class_columns
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Part, Vector
from firma_net.streams import derive_seed


class Model:
    """Trainable parameters are views of `vector`. Buffers are copied, since a module may replace them."""

    def __init__(self, settings: ModelSettings, shards: Shards, seed: int, device: torch.device) -> None:
        with seeded(derive_seed(seed, "first weights")):
            self.module = make_module(settings, shards.sample_shape, shards.outputs).cpu().eval()
            if shards.input_names:
                introspection.pass_by_keyword(self.module, shards.input_names)
            # Lazy layers get their weights here.
            self.example, self.logits = introspection.find_example_input(self.module, shards)
            self._rnn_dropouts = {
                rnn: rnn.dropout for rnn in self.module.modules() if isinstance(rnn, RNNBase)
            }
            self._frozen_norms = introspection.frozen_norms(self.module)
            for norm in running_norms(self.module):
                accept_one_sample(norm)
            self._set_modes("whole")
            changing = introspection.training_pass(self.module, self.example, self.logits)
            check_logits(self.logits, shards)
            self.class_columns = class_columns(self.logits.width, shards, settings)
        self.head_names = settings.private or introspection.output_layers(self.module, self.logits)
        self._head_layers, head = introspection.head(self.module, self.head_names)
        self._trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not self._trainable:
            raise InputError("the model has no parameter that can be trained")
        check_not_reused(self._trainable)
        self._parts: dict[Part, list[Tensor]] = {
            "extractor": [parameter for parameter in self._trainable if parameter not in head],
            "head": [parameter for parameter in self._trainable if parameter in head],
            "whole": list(self._trainable),
        }
        buffers = dict(self.module.named_buffers())
        statistics = {buffers[name]: name for name in changing if buffers[name].is_floating_point()}
        self._counters = [name for name in changing if not buffers[name].is_floating_point()]

        tensors = sorted([*self._trainable, *statistics], key=head.__contains__)
        sizes = [tensor.numel() for tensor in tensors]
        head_size = sum(tensor.numel() for tensor in tensors if tensor in head)
        self.vector = torch.cat([tensor.detach().flatten() for tensor in tensors]).to(device)
        self.module.to(device)
        self._statistics: dict[str, Tensor] = {}
        self._views: list[tuple[Tensor, Tensor]] = []
        for tensor, piece in zip(tensors, self.vector.split(sizes), strict=True):  # type: ignore[no-untyped-call]
            if tensor in statistics:
                self._statistics[statistics[tensor]] = piece.view(tensor.shape)
            else:
                tensor.data = piece.view(tensor.shape)
                self._views.append((tensor, tensor.detach()))
        self.layout = VectorLayout(len(self.vector) - head_size, head_size, self.counters())
        # Each of the two parts ends with its buffers.
        in_head = sum(tensor.numel() for tensor in statistics if tensor in head)
        in_extractor = sum(tensor.numel() for tensor in statistics) - in_head
        ends = (self.layout.extractor_size, in_extractor), (len(self.vector), in_head)
        self.buffers = tuple(range(end - size, end) for end, size in ends if size)

    def parameters(self, part: Part) -> list[Tensor]:
        return self._parts[part]

    def is_frozen(self, parameter: Tensor) -> bool:
        return not any(parameter is each for each in self._trainable)

    def load(self, vector: Vector, counters: dict[str, NDArray[Any]]) -> None:
        self.restore_views()
        self.vector.copy_(torch.from_numpy(vector))
        for name, values in self._statistics.items():
            self._buffer(name).detach().copy_(values)
        for name, counter in counters.items():
            self._buffer(name).copy_(torch.from_numpy(counter))

    def restore_views(self) -> None:
        """Makes parameters views of `vector` again, after code such as `weight.data = clipped` ran."""
        for parameter, view in self._views:
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())

    def weights(self) -> Vector:
        """The flat vector. It is valid only until the model next changes."""
        for name, values in self._statistics.items():
            values.copy_(self._buffer(name).detach())
        return self.vector.cpu().numpy()

    def counters(self) -> dict[str, NDArray[Any]]:
        return {name: self._buffer(name).cpu().numpy().copy() for name in self._counters}

    def train(self, part: Part) -> None:
        """Unfreezes `part`. The rest runs in evaluation mode, with no dropout and fixed statistics."""
        self._set_modes(part)
        learning = set(self.parameters(part))
        for parameter in self._trainable:
            parameter.requires_grad_(parameter in learning)

    def evaluate(self) -> None:
        self.module.eval()
        for parameter in self._trainable:  # torch picks kernels by this flag, so no earlier job may decide it
            parameter.requires_grad_(False)

    def _buffer(self, name: str) -> Tensor:
        return introspection.get_buffer(self.module, name)

    def _set_modes(self, part: Part) -> None:
        self.module.train(part != "head")
        if part != "whole":
            for layer in self._head_layers:
                layer.train(part == "head")
        for norm in self._frozen_norms:
            norm.eval()
        for rnn, dropout in self._rnn_dropouts.items():  # cuDNN backpropagates only in training mode
            rnn.dropout, rnn.training = dropout if rnn.training else 0.0, True
