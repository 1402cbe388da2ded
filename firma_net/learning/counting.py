"""The blueprint of any torch model, by torch's own counter."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import seeded, users_code
from firma_net.learning.gradients import Autograd
from firma_net.learning.memory import PARTS
from firma_net.learning.model import Model
from firma_net.learning.recipe import pickled
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Blueprint, Part


def count(settings: ModelSettings, shards: Shards) -> Blueprint:
    # A copy, as a worker would get: a module that the factory holds on to must stay as it is.
    model = Model(pickle.loads(pickled(settings)), shards, seed=0, device=torch.device("cpu"))
    x = model.example
    y = torch.zeros(len(x), dtype=torch.int64)

    def operations(work: Callable[[], object]) -> float:
        with FlopCounterMode(display=False) as counter:
            work()
        return float(counter.get_total_flops()) / len(x)

    def step(part: Part) -> float:
        model.train(part)
        gradients = Autograd(model.module, model.parameters(part))
        return operations(lambda: gradients(x, y)) if model.parameters(part) else 0.0

    with seeded(0), _unfused(), users_code(InputError, "the model cannot be trained"):
        steps = {part: step(part) for part in PARTS}
        model.train("whole")
        forward = operations(lambda: model.module(x))
    layout = model.layout
    return Blueprint(layout.extractor_size, layout.head_size, forward, steps, model.head_names, model.buffers)


@contextmanager
def _unfused() -> Iterator[None]:
    """The counter does not see into fused attention, or into oneDNN's recurrent layers."""
    onednn: Any = torch.backends.mkldnn
    enabled, onednn.enabled = onednn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        onednn.enabled = enabled
