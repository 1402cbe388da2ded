"""The blueprint of any torch model, by torch's own counter."""

from collections.abc import Callable
from typing import get_args

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.factory import seeded, users_code
from firma_net.learning.gradients import Autograd
from firma_net.learning.model import Model
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Blueprint, Part


def count(settings: ModelSettings, shards: Shards) -> Blueprint:
    model = Model(settings, shards, seed=0, device=torch.device("cpu"))
    x = model.example
    y = torch.zeros(len(x), dtype=torch.int64)

    def operations(work: Callable[[], object]) -> float:
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops() / len(x)

    def step(part: Part) -> float:
        model.train(part)
        gradients = Autograd(model.module, model.parameters(part))
        return operations(lambda: gradients(x, y)) if model.parameters(part) else 0.0

    # The counter does not see into fused attention or oneDNN's recurrent layers.
    with (
        seeded(0),
        users_code(InputError, "the model cannot be trained"),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # type: ignore[no-untyped-call]
    ):
        steps = {part: step(part) for part in get_args(Part)}
        model.train("whole")
        forward = operations(lambda: model.module(x))
    return Blueprint(model.layout.extractor_size, model.layout.head_size, forward, steps)
