"""Holds out a test set, and subsamples a data set. Both are stratified by owner and by class."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from firma_net.data.pool import PooledData, Samples
from firma_net.data.shards import Rows
from firma_net.errors import InputError
from firma_net.streams import stream


def _owner(samples: Samples) -> NDArray[np.int64]:
    return np.zeros_like(samples.y) if samples.owner is None else samples.owner


def _systematic_sample(samples: Samples, counts: NDArray[np.int64], random: np.random.Generator) -> Rows:
    """Picks `counts[i]` of owner i's rows, evenly spaced from a random start in its rows sorted by class."""
    owner = _owner(samples)
    order = np.lexsort((random.random(len(owner)), samples.y, owner))
    sizes = np.bincount(owner)
    whose = np.repeat(np.arange(len(sizes)), counts)
    step = np.arange(len(whose)) - (np.cumsum(counts) - counts)[whose]
    place = (step * sizes[whose] + random.integers(sizes.clip(1))[whose]) // counts[whose]
    return np.sort(order[(np.cumsum(sizes) - sizes)[whose] + place])


def hold_out(pool: PooledData, share: float, seed: int) -> PooledData:
    """A client with only one row trains on it, and is not scored on its own."""
    sizes = np.bincount(_owner(pool.train))
    if sizes.max() < 2:
        who = "every client has" if pool.names else "the data have"
        raise InputError(f"{who} only one row, which leaves none to be tested on")
    counts = np.ceil(np.round(sizes * share, 6)).astype(np.int64).clip(1, sizes - 1).clip(0)
    test = _systematic_sample(pool.train, counts, stream(seed, "test split"))
    train = np.delete(np.arange(len(pool.train.y)), test)
    return replace(pool, train=pool.train.take(train), test=pool.train.take(test))


def _subset(samples: Samples, total: int, random: np.random.Generator) -> Samples:
    """Picks `total` rows: one for each owner, and the rest in proportion to the owners' sizes."""
    sizes = np.bincount(_owner(samples))
    least, spare = sizes.clip(0, 1), (sizes - 1).clip(0)
    ends = np.cumsum(spare) * max(total - least.sum(), 0) // max(spare.sum(), 1)
    return samples.take(_systematic_sample(samples, least + np.diff(ends, prepend=0), random))


def subsample(pool: PooledData, samples: int, seed: int) -> PooledData:
    assert pool.test is not None
    available = len(pool.train.y)
    if samples > available:
        raise InputError(
            f"data.samples is {samples:,}, but the data have only {available:,} training samples"
        )
    if pool.names and samples < len(pool.names):
        raise InputError(
            f"data.samples is {samples:,}, but each of the {len(pool.names):,} clients needs one"
        )
    tests = math.ceil(len(pool.test.y) * samples / available)
    return replace(
        pool,
        train=_subset(pool.train, samples, stream(seed, "subset", "train")),
        test=_subset(pool.test, tests, stream(seed, "subset", "test")),
    )
