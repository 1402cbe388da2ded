"""A data set, partitioned among clients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """The training or the test samples, pooled, with the rows that each client owns."""

    x: NDArray[Any] | None  # None where only labels were asked for
    y: NDArray[np.int64]
    rows: tuple[Rows, ...]


@dataclass(frozen=True)
class Shards:
    """Every client's training and test samples.

    A model gets `x * scale + shift` as float32, so that images can stay uint8 in memory. With no `scale`, it
    gets `x` as float32, or as int64 if it needs integer inputs.
    """

    names: tuple[str, ...]
    classes: tuple[str, ...]
    sample_shape: tuple[int, ...]  # images are (channels, height, width)
    train: Split
    test: Split
    scale: NDArray[np.float32] | None = None  # broadcasts against one sample
    shift: NDArray[np.float32] | None = None
    numbered: bool = False  # whether the source's own labels are 0, 1, 2 and so on, whatever `classes` says

    def label_values(self) -> list[int] | None:
        """Each class's label in the source, or None if the labels are text."""
        if self.numbered:
            return list(range(len(self.classes)))
        if not all(name.removeprefix("-").isdecimal() for name in self.classes):
            return None
        values = [int(name) for name in self.classes]
        return values if len(set(values)) == len(values) else None

    def class_counts(self, client: int) -> NDArray[np.int64]:
        """How many of a client's training samples each class has."""
        return self._class_counts[client].copy()

    @cached_property
    def _class_counts(self) -> list[NDArray[np.int64]]:
        # With `samples_per_client`, all clients share one array of rows, which is counted only once.
        distinct = {id(rows): rows for rows in self.train.rows}
        size = len(self.classes)
        counts = {key: np.bincount(self.train.y[rows], minlength=size) for key, rows in distinct.items()}
        return [counts[id(rows)] for rows in self.train.rows]
