"""Map-style Datasets whose items differ each time that they are read, as under a random transform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Rows
from firma_net.streams import seeded_globals

PROBES = 32  # items that are read twice; a transform may leave most as they are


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
        with seeded_globals(1):
            return not np.array_equal(self.read(rows).ravel(), x[rows].ravel())
