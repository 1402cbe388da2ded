"""Map-style Datasets whose items differ each time that they are read, as under a random transform."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Rows

PROBES = 32  # items that are read twice; a transform may leave most as they are


@contextmanager
def seeded_transforms(seed: int) -> Iterator[None]:
    """Seeds the global generators, and puts them back afterwards. torch's matters only if it is loaded."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class RandomDatasets:
    """Datasets laid end to end. `sample` takes an item's input from it."""

    datasets: Sequence[Any]
    sample: Callable[[Any], NDArray[Any]]

    def read(self, rows: Rows) -> NDArray[Any]:
        ends = np.cumsum([len(dataset) for dataset in self.datasets])
        which = np.searchsorted(ends, rows, side="right")
        places = rows - np.append(0, ends)[which]
        return np.stack([self.sample(self.datasets[k][int(at)]) for k, at in zip(which, places, strict=True)])

    def read_at(self, origin: Rows, rows: Rows) -> NDArray[Any]:
        return self.read(origin[rows])

    def differ_from(self, x: NDArray[Any]) -> bool:
        rows = np.linspace(0, len(x) - 1, PROBES).astype(np.int64)
        with seeded_transforms(1):
            return not np.array_equal(self.read(rows).ravel(), x[rows].ravel())
