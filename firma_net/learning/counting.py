"""Profiles any torch model with torch's FLOP counter."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count
from torch.utils.module_tracker import ModuleTracker

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import seeded, users_code
from firma_net.learning.gradients import Autograd
from firma_net.learning.memory import PARTS
from firma_net.learning.model import Model
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import ModelProfile, Part
from firma_net.learning.worker_config import pickled


@torch.enable_grad()  # the caller may have turned autograd off
def count(settings: ModelSettings, shards: Shards) -> ModelProfile:
    # The settings are copied, as for a worker, so that a module which the factory refers to is not changed.
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        model = Model(pickle.loads(pickled(settings)), shards, seed=0, device=torch.device("cpu"))
    x = model.example
    targets = model.logits.task.targets(shards.train, model.class_columns)
    y = torch.zeros((len(x), *targets.shape[1:]), dtype=torch.from_numpy(targets).dtype)

    def operations(work: Callable[[], object]) -> float:
        formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
        counter = FlopCounterMode(display=False, custom_mapping=formulas)
        counter.mod_tracker = _NoModuleTracker()
        with counter:
            work()
        return float(counter.get_total_flops()) / len(x)

    def step(part: Part) -> float:
        model.train(part)
        gradients = Autograd(
            lambda x: model.logits(model.module(x)), model.parameters(part), model.logits.task.loss
        )
        return operations(lambda: gradients(x, y)) if model.parameters(part) else 0.0

    with seeded(0), _unfused(), users_code(InputError, "the model cannot be trained"):
        steps = {part: step(part) for part in PARTS}
        model.train("whole")
        forward = operations(lambda: model.module(x))
    layout = model.layout
    return ModelProfile(
        extractor_size=layout.extractor_size,
        head_size=layout.head_size,
        forward_operations=forward,
        step_operations=steps,
        head_layers=model.head_names,
        buffers=model.buffers,
        frozen_size=sum(each.numel() for each in model.module.parameters() if model.is_frozen(each)),
    )


class _NoModuleTracker(ModuleTracker):
    """Turns off counts by module, whose hooks fail on a layer that takes a parameter as its input."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def _convolution_backward(
    output_shape: list[int], input_shape: list[int], weight_shape: list[int], *options: Any, **_: object
) -> int:
    """Each gradient costs one forward pass. torch's formula ignores `groups` for the weight gradient."""
    _bias, _stride, _padding, _dilation, transposed, _output_padding, _groups, wanted = options
    for_input, for_weight, _for_bias = wanted
    forward = conv_flop_count(input_shape, weight_shape, output_shape, transposed)
    return forward * [for_input, for_weight].count(True)


@contextmanager
def _unfused() -> Iterator[None]:
    """Turns off what the counter misses: fused attention, fused TorchScript and oneDNN's RNN layers."""
    onednn: Any = torch.backends.mkldnn
    enabled, onednn.enabled = onednn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield
    finally:
        onednn.enabled = enabled
