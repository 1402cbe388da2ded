"""Derives independent, named random streams from one seed. Drawing from one never affects another."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends on `seed` and `purpose` alone, on every host and hash seed."""
    name = "\0".join(map(str, (seed, *purpose))).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))
