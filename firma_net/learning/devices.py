"""Chooses the torch device, and sets a thread up to train on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from firma_net.errors import InputError


def find(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and int(name.partition(":")[2] or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"there is no device '{name}': torch {torch.__version__} finds {found} CUDA devices")
    return device


@contextmanager
def ready(name: str) -> Iterator[torch.device]:
    """Set this thread up for training: one core, float32, and the same result every time."""
    device, threads = find(name), torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's state for a dead unit decays into denormals, which are slow
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
    try:
        # TorchScript would rewrite a model after its first calls, so results would depend on earlier jobs.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield device
    finally:
        torch.set_num_threads(threads)
