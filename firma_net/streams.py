"""Derives independent, named random streams from one seed. Drawing from one never affects another."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends on `seed` and `purpose` alone, on every host and hash seed."""
    name = "\0".join(map(str, (seed, *purpose))).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators, and puts them back afterwards. torch's matters only if it is loaded."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield
